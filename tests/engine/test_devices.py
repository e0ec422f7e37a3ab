"""Device names, the advice for a missing provider, plugins, and the trial that a device must pass."""

import platform
import shutil
import subprocess
import sys
from importlib.metadata import requires
from importlib.util import find_spec
from pathlib import Path

import onnxruntime
import pytest

import llm_lfm
from lfm_tasks import ModelError
from llm_lfm.engine.graphs import devices, runtime, trial
from llm_lfm.engine.graphs.devices import CPU, KNOWN, find_device
from llm_lfm.spec import ModelSpec
from support.hub import hub, use_in_this_process

USUAL = ["AzureExecutionProvider", "CPUExecutionProvider"]
RELEASED_NAMES = ["cuda", "cuda:1", "tensorrt", "directml", "dml", "coreml", "openvino", "webgpu"]
ON_OPENVINO = """
import sys, numpy, llm_lfm
from support import ask, picture
request = ask(picture(), "What is this?", detail="low")
ours, theirs = (llm_lfm.load(sys.argv[1], precision="fp32", device=device) for device in ("cpu", "openvino"))
numpy.testing.assert_allclose(theirs.next_token_logits(request), ours.next_token_logits(request), atol=0.05)
"""


def advice(name):
    with pytest.raises(ModelError) as caught:
        find_device(name, USUAL, {})
    return str(caught.value)


def pretend_platform(monkeypatch, system, machine):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)


@pytest.mark.parametrize("name", RELEASED_NAMES)
def test_a_released_name_finds_its_provider_or_says_what_to_do(name):
    device = find_device(name, [known.provider for known in KNOWN.values()], {})
    assert device.provider != CPU.provider and device.index == (name == "cuda:1")
    message = advice(name)
    assert device.provider in message and ("Get it with" in message or " Use " in message)


@pytest.mark.parametrize(
    ("system", "machine", "offered"),
    [
        ("Linux", "x86_64", {"cuda", "cuda:1", "openvino"}),
        ("Windows", "AMD64", {"cuda", "cuda:1", "openvino"}),
        ("Linux", "aarch64", {"cuda", "cuda:1"}),
        ("Windows", "ARM64", set()),
        ("Darwin", "arm64", set()),
    ],
)
def test_an_install_line_is_printed_only_where_it_has_a_wheel(monkeypatch, system, machine, offered):
    pretend_platform(monkeypatch, system, machine)
    assert {name for name in RELEASED_NAMES if "pip " in advice(name)} == offered


def test_the_manual_has_the_install_lines_and_they_remove_nothing_first():
    manual = (Path(__file__).parents[2] / "docs" / "devices.md").read_text(encoding="utf-8")
    for line in (device.install.format(pip="pip") for device in KNOWN.values() if device.install):
        assert line.startswith("pip install") and all(command in manual for command in line.split(" && "))
    assert f"onnxruntime>={devices.OLDEST_RUNTIME}" in requires("llm-lfm")


def test_an_install_line_names_our_python_if_pip_belongs_to_another(monkeypatch):
    pretend_platform(monkeypatch, "Linux", "x86_64")
    monkeypatch.setattr(sys, "executable", "/my tools/bin/python")
    monkeypatch.setattr(shutil, "which", lambda name: "/my tools/bin/pip")
    assert advice("openvino").endswith("with: pip install onnxruntime-ep-openvino")
    monkeypatch.setattr(shutil, "which", lambda name: "/usr/bin/pip")
    assert advice("openvino").endswith('with: "/my tools/bin/python" -m pip install onnxruntime-ep-openvino')


def test_other_providers_and_plugins_are_devices_too():
    assert find_device("qnn", [*USUAL, "QNNExecutionProvider"], {}).provider == "QNNExecutionProvider"
    device = find_device("MLX", USUAL, {"mlx": "MLXExecutionProvider"})
    assert device.is_plugin and device.provider == "MLXExecutionProvider"
    with pytest.raises(ModelError, match="has no numbers"):
        find_device("mlx:1", USUAL, {"mlx": "MLXExecutionProvider"})
    assert all("Unknown device" in advice(name) for name in ("azure", "cuda:", "cuda:x", "cuda:1:2", ""))


@pytest.mark.parametrize(
    ("name", "options"), [("coreml", {"ModelFormat": "MLProgram"}), ("cuda:1", {"use_tf32": "0", "device_id": "1"})]
)
def test_a_provider_gets_its_options_and_may_not_fall_back_to_the_cpu(monkeypatch, name, options):
    device, asked = find_device(name, [known.provider for known in KNOWN.values()], {}), []
    real = onnxruntime.InferenceSession

    def fall_back(graph, settings, providers, **others):
        asked.extend(providers)
        return real(graph, settings, [CPU.provider], **others)

    monkeypatch.setattr(onnxruntime, "InferenceSession", fall_back)
    with pytest.raises(ModelError, match=f"did not start. The device {name} needs"):
        trial.try_device(device)
    assert asked == [(device.provider, options)]


def test_a_broken_plugin_is_named_and_harms_no_other_device(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime_ep_broken.py").write_text("def get_library_path():\n    return __file__\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModelError, match=r"Cannot load onnxruntime_ep_broken: .* Install it again"):
        runtime.open_device("broken")
    with pytest.raises(ModelError, match=r"Unknown device 'tpu'.* broken"):
        runtime.open_device("tpu")
    assert runtime.open_device("cpu") == CPU


@pytest.mark.parametrize(("version", "is_old"), [("1.24.4", True), ("1.4.0", True), ("1.32.0", False), ("2.0", False)])
def test_a_graph_that_an_old_runtime_refuses_is_blamed_on_the_runtime(monkeypatch, version, is_old):
    monkeypatch.setattr(onnxruntime, "__version__", version)
    with pytest.raises(ModelError) as caught:
        runtime.Session(Path("graph.onnx"), 1, edited=b"not a graph")
    assert ("is too old. Replace it with" in str(caught.value)) == is_old


@pytest.mark.parametrize("error", [0.05, float("nan")])
def test_a_device_that_computes_wrongly_is_refused_before_any_download(tiny_folder, tmp_path, monkeypatch, error):
    trial.try_device(CPU)
    run = runtime.Session.run
    monkeypatch.setattr(runtime.Session, "run", lambda *arguments: [run(*arguments)[0] + error])
    monkeypatch.setattr(runtime, "open_device", lambda name: devices.Device(name=name))
    with hub({"owner/model": tiny_folder}) as server:
        use_in_this_process(server, tmp_path / "hub", monkeypatch)
        with pytest.raises(ModelError, match="The device webgpu computed attention wrongly"):
            llm_lfm.load(ModelSpec("remote", "owner/model", device="webgpu"))
    assert not server.requests


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("onnxruntime_ep_openvino"), reason="needs onnxruntime-ep-openvino")
def test_the_openvino_plugin_gives_the_cpus_logits(tiny_folder):
    emulator = []
    try:
        runtime.open_device("openvino")
    except ModelError as error:
        assert "found nothing to run on. The device openvino needs an Intel" in str(error)
        if not shutil.which("qemu-x86_64"):
            pytest.skip("needs an Intel CPU or qemu-x86_64")
        emulator = ["qemu-x86_64", "-cpu", "Skylake-Client"]
    command = [*emulator, sys.executable, "-c", ON_OPENVINO, tiny_folder]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
