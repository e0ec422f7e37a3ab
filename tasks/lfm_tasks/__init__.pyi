from .classifying import classify as classify
from .engine import Engine as Engine, capabilities as capabilities
from .errors import (
    ContextOverflow as ContextOverflow,
    ImageError as ImageError,
    ModelError as ModelError,
    OutputError as OutputError,
    ParseError as ParseError,
    RequestError as RequestError,
    TaskError as TaskError,
    TaskWarning as TaskWarning,
    Truncated as Truncated,
    UnsupportedGrammar as UnsupportedGrammar,
)
from .grammar import Choice as Choice, Grammar as Grammar, JsonSchema as JsonSchema, Lark as Lark, Regex as Regex
from .image import Image as Image, open_pages as open_pages
from .jobs.folder import run_folder as run_folder
from .jobs.row_writer import Summary as Summary
from .messages import Message as Message
from .outputs.results import read_results as read_results
from .request import Request as Request, Sampling as Sampling
from .result import Evidence as Evidence, Reasoning as Reasoning, Result as Result, Stream as Stream, Usage as Usage
from .running import Outcome as Outcome, run as run, run_many as run_many
from .task import FieldEnd as FieldEnd, JsonTask as JsonTask, Task as Task, TextTask as TextTask
from .tools import Tool as Tool, ToolCall as ToolCall
