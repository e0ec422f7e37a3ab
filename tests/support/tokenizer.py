"""A stand-in for LFM's tokenizer. It has the same structure and control token ids, but a made-up vocabulary."""

import itertools
import string

SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
WORDS = "the a is of and this what in picture image cat dog red blue green true false null user assistant system name"
PUNCTUATION = ['{"', '":', '",', ' "', '"}', '"]', '"]}', ' ["', "],", "},", ' {"', "  ", "\n\n", "00", "000", "12"]
TEMPLATE = """{{ bos_token }}{% for turn in messages %}<|im_start|>{{ turn.role }}
{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}\
{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def control_names():
    names = ["pad", "startoftext", "endoftext", "fim_pre", "fim_mid", "fim_suf", "im_start", "im_end"]
    names += [f"tool_{kind}_{edge}" for kind in ("list", "call", "response") for edge in ("start", "end")]
    names += [f"reserved_{number}" for number in range(4, 386)]
    tiles = [f"img_row_{row}_col_{column}" for row in range(1, 11) for column in range(1, 11)]
    rest = [*tiles, "img_thumbnail", "image_start", "image_end", "image_split"]
    return [*(f"<|{name}|>" for name in names), "<image>", *(f"<|{name}|>" for name in rest)]


def description(size=0):
    """The contents of tokenizer.json, filled up to `size` tokens with made-up words."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    hidden = [byte for byte in range(256) if byte not in visible]
    letters = {byte: chr(byte) for byte in visible} | {byte: chr(256 + index) for index, byte in enumerate(hidden)}
    controls = control_names()
    vocabulary = {name: token for token, name in enumerate([*controls, *letters.values()])}
    merges = []

    def learn(text):
        spelled = "".join(letters[byte] for byte in text.encode())
        for end in range(2, len(spelled) + 1):
            if spelled[:end] not in vocabulary:
                vocabulary[spelled[:end]] = len(vocabulary)
                merges.append([spelled[: end - 1], spelled[end - 1]])

    for text in [*PUNCTUATION, *WORDS.split(), *(f" {word}" for word in WORDS.split()), "é", "日"]:
        learn(text)
    made_up = (itertools.product(["", " "], *[string.ascii_lowercase] * length) for length in (2, 3, 4))
    for pieces in itertools.takewhile(lambda _: len(vocabulary) < size - 3, itertools.chain.from_iterable(made_up)):
        learn("".join(pieces))
    vocabulary["python"] = len(vocabulary)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    # As in the real files, a plain word is an added token, and some control tokens are not flagged as special.
    added = [
        {"id": vocabulary[name], "content": name, "special": name != "python" and "tool_call" not in name} | flags
        for name in [*controls, "python"]
    ]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": SPLIT}, "behavior": "Isolated", "invert": False}
    start = {"SpecialToken": {"id": "<|startoftext|>", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, start, second],
            "special_tokens": {"<|startoftext|>": {"id": "<|startoftext|>", "ids": [1], "tokens": ["<|startoftext|>"]}},
        },
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "ignore_merges": True},
    }


# Our own templates, which lay out a conversation as those of Llama 2 and Zephyr do, and one with control tokens only.
SENTENCEPIECE_TEMPLATES = {
    "llama": """{% for turn in messages %}{% if turn.role == 'assistant' %} {{ turn.content | trim }} {{ eos_token }}\
{% elif turn.role == 'user' %}{{ bos_token }}[INST] {% if loop.index == 2 %}{{ '<<SYS>>\\n' + messages[0].content \
+ '\\n<</SYS>>\\n\\n' }}{% endif %}{{ turn.content | trim }} [/INST]{% endif %}{% endfor %}""",
    "zephyr": """{% for turn in messages %}<|{{ turn.role }}|>
{{ turn.content + eos_token }}
{% endfor %}{% if add_generation_prompt %}<|assistant|>
{% endif %}""",
    "marked": """{% for turn in messages %}{{ bos_token + turn.content + eos_token }}{% endfor %}\
{% if add_generation_prompt %}{{ bos_token }}{% endif %}""",
}
PREFIX_STYLES = ("normalizer", "always", "first", "never")


def space_stages(style):
    """The entries of tokenizer.json that write a space as ▁ and add the dummy prefix."""
    if style == "normalizer":
        steps = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
        return {"normalizer": {"type": "Sequence", "normalizers": steps}, "pre_tokenizer": None}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": style, "split": False}
    return {"normalizer": None, "pre_tokenizer": metaspace}


def sentencepiece_description(style):
    """The contents of a tokenizer.json with the structure of Llama 2's, but a made-up vocabulary."""
    controls = ["<unk>", "<s>", "</s>"]
    letters = ["▁", "é", *string.ascii_letters, *string.digits, *string.punctuation]
    names = [*controls, *(f"<0x{byte:02X}>" for byte in range(256)), *letters]
    merges = []
    for text in [*(f" {word}" for word in WORDS.split()), *WORDS.split(), " <", ' {"', ' "', '":', '",', '"}', "  "]:
        spelled = text.replace(" ", "▁")
        for end in range(2, len(spelled) + 1):
            if spelled[:end] not in names:
                names.append(spelled[:end])
                merges.append([spelled[: end - 1], spelled[end - 1]])
    vocabulary = {name: token for token, name in enumerate(names)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    spaces = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    return space_stages(style) | {
        "version": "1.0",
        "added_tokens": [{"id": vocabulary[name], "content": name, "special": True} | flags for name in controls],
        "decoder": {"type": "Sequence", "decoders": [spaces, {"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "byte_fallback": True, "unk_token": "<unk>"},
    }
