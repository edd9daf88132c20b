"""Ways to run a whole model. Each gives a call to time, and the outputs of one call."""

from collections.abc import Callable
from pathlib import Path

import iree.runtime as rt
import numpy as np
import onnx
import onnxruntime

from tuner_service.runtime.machine import Machine

Inputs = dict[str, np.ndarray]
Running = tuple[Callable[[], object], list[np.ndarray]]

# It warns of each constant that its own quantizer left unused.
onnxruntime.set_default_logger_severity(3)


def random_inputs(model: Path) -> Inputs:
    rng = np.random.default_rng(0)
    arguments = onnxruntime.InferenceSession(model).get_inputs()
    return {each.name: rng.standard_normal(each.shape, np.float32) for each in arguments}


def is_quantized(model: Path) -> bool:
    nodes = onnx.load(model, load_external_data=False).graph.node
    return any("QuantizeLinear" in node.op_type for node in nodes)


def unfused(model: Path, inputs: Inputs) -> list[np.ndarray]:
    """Node by node. Without VNNI, ONNX Runtime's fused 8-bit kernels saturate."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options).run(None, inputs)


def iree(module: Path, inputs: Inputs, machine: Machine) -> Running:
    vmfb = module.read_bytes()
    names = rt.VmModule.copy_buffer(rt.VmInstance(), vmfb).function_names
    name = next(each for each in names if each.endswith("$async"))
    program = machine.load(vmfb, name.removesuffix("$async"))
    program.bind([machine.upload(values, "f32") for values in inputs.values()])
    return program.call, [machine.download(result) for result in program.call()]


def onnx_runtime(model: Path, inputs: Inputs, threads: int) -> Running:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads spin within a call, as by default, but not on into the next rival's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, inputs), session.run(None, inputs)


def openvino(model: Path, inputs: Inputs, threads: int) -> Running:
    from openvino import Core

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = Core().compile_model(model, "CPU", settings).create_infer_request()
    outputs = list(request.infer(inputs).values())
    return lambda: request.infer(share_outputs=True), outputs
