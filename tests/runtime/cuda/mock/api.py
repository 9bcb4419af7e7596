"""The driver's functions, with the parameters and the conditions that `cuda.h` gives them."""

import ctypes
import struct
from ctypes import c_int, c_uint32, c_uint64, memmove, string_at

from tests.runtime.cuda.mock.machine import (
    MAP,
    Function,
    Refusal,
    parameter_sizes,
    read_cubin,
    require,
)

_NODE = struct.Struct("Q7I4x4Q")  # CUDA_KERNEL_NODE_PARAMS_v2


def _put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


def _array(address, count, kind=c_uint64):
    return list((kind * count).from_address(address)) if count else []


def cuInit(m, flags: int):
    require(flags == 0, "the flags must be 0")


def cuDriverGetVersion(m, version):
    _put(version, m.version, c_int)


def cuGetErrorString(m, status: int, text):
    m.text = ctypes.create_string_buffer(m.last_error.encode())
    _put(text, ctypes.addressof(m.text))


def cuDeviceGetCount(m, count):
    _put(count, m.count, c_int)


def cuDeviceGet(m, device, ordinal: int):
    require(ordinal < m.count, "there is no such device", 101)
    _put(device, ordinal, c_int)


def cuDeviceGetName(m, name, length: int, device: int):
    memmove(name, b"Mock\0", 5)


def cuDeviceTotalMem(m, size, device: int):
    _put(size, m.capacity)


def cuDeviceGetAttribute(m, value, attribute: int, device: int):
    _put(value, m.attributes.get(attribute, 1024), c_int)


def cuDeviceComputeCapability(m, major, minor, device: int):
    _put(major, m.attributes[75], c_int)
    _put(minor, m.attributes[76], c_int)


def cuDevicePrimaryCtxRetain(m, context, device: int):
    _put(context, m.primary(device))


def cuCtxGetCurrent(m, context):
    _put(context, m.context if m.stack else 0)


def cuCtxGetDevice(m, device):
    if not m.stack:
        raise Refusal(201, "no context is current", misuse=False)
    _put(device, m.contexts[m.context], c_int)


def cuCtxPushCurrent(m, context):
    require(context in m.contexts, "there is no such context", 201)
    m.stack.append(context)


def cuCtxPopCurrent(m, context):
    if context:
        _put(context, m.context)
    m.stack.pop()


def cuCtxSynchronize(m):
    m.finish(m.context)


def cuStreamSynchronize(m, stream):
    m.reach(*m.mark(m.queue(stream)))


def cuStreamIsCapturing(m, stream, status):
    _put(status, stream in m.capturing, c_int)


def cuEventCreate(m, event, flags: int):
    _put(event, m.add([]))


def cuEventRecord(m, event, stream):
    m.get(event)[:] = m.mark(m.queue(stream))


def cuStreamWaitEvent(m, stream, event, flags: int):
    queue, position = m.get(event)
    m.submit(m.queue(stream), lambda: m.reach(queue, position))


def cuEventDestroy(m, event):
    m.remove(event)


def cuMemAlloc(m, address, size):
    require(size, "an allocation cannot be empty")
    _put(address, m.allocate(size, m.context))


def cuMemFree(m, address):
    m.live(address, 0, m.context)
    del m.allocations[address]


def cuPointerGetAttributes(m, count: int, attributes, places, address):
    found = m.find(address)
    values = (
        {1: found.context, 2: 2, 9: m.contexts[found.context]} if found else {1: 0, 2: 0, 9: -2}
    )
    for attribute, place in zip(
        _array(attributes, count, c_int), _array(places, count), strict=True
    ):
        _put(place, values[attribute], c_uint64 if attribute == 1 else c_int)


def _copy(m, stream, to, source, size, *on_device):
    context = m.context

    def run():
        for address in on_device:
            m.live(address, size, context)
        memmove(to, source, size)

    m.submit(m.queue(stream), run)


def cuMemcpyHtoDAsync(m, to, source, size, stream):
    # Pageable memory is staged at once. Memory that a test has pinned is read when its turn comes.
    _copy(m, stream, to, source if source in m.pinned else string_at(source, size), size, to)


def cuMemcpyDtoHAsync(m, to, source, size, stream):
    _copy(m, stream, to, source, size, source)


def cuMemcpyDtoH(m, to, source, size):
    cuMemcpyDtoHAsync(m, to, source, size, 0)
    cuStreamSynchronize(m, 0)


def cuMemcpyDtoDAsync(m, to, source, size, stream):
    require(abs(to - source) >= size, "the two ranges overlap")
    _copy(m, stream, to, source, size, to, source)


def cuModuleLoadData(m, module, address):
    if m.version < 13000:
        raise Refusal(200, "device kernel image is invalid", misuse=False)
    image, sections = read_cubin(address)
    source = next(text for code, text in m.sources.items() if code.startswith(image))
    _put(module, m.add((source, sections)))


def cuModuleLoadDataEx(m, module, address, count: int, options, values):
    for n, option in enumerate(_array(options, count, c_int)):
        if option in (4, 6):  # the length of a log
            _put(values + 8 * n, 0)
    cuModuleLoadData(m, module, address)


def cuModuleUnload(m, module):
    m.remove(module)


def cuModuleGetFunction(m, function, module, name):
    (source, sections), name = m.get(module), string_at(name).decode()
    require(f".nv.info.{name}" in sections, f"there is no kernel {name}", 500)
    _put(
        function,
        m.add(Function(module, source, name, parameter_sizes(sections[f".nv.info.{name}"]))),
    )


def cuFuncSetAttribute(m, function, attribute: int, value: int):
    require(attribute == 8 and value <= m.attributes[97], "that is not allowed")
    m.get(function).shared_limit = value


def _parameters(m, function, table, extra):
    sizes = m.get(function).sizes
    if not extra:
        return list(map(string_at, _array(table, len(sizes)), sizes))
    first, data, second, size, end = _array(extra, 5)
    require((table, first, second, end) == (0, 1, 2, 0), "the extra options are malformed")
    require(_array(size, 1) == [sum(sizes)] == [8 * len(sizes)], "the parameters are not pointers")
    return [string_at(data + 8 * n, 8) for n in range(len(sizes))]


def _kernel(m, function, x, y, z, threads, rows, layers, shared, table, extra):
    require(y == z == rows == layers == 1, "launches have one dimension")
    return m.kernel(function, x, threads, shared, _parameters(m, function, table, extra))


def cuLaunchKernel(
    m, f, x: int, y: int, z: int, i: int, j: int, k: int, shared: int, stream, table, extra
):
    m.submit(m.queue(stream), _kernel(m, f, x, y, z, i, j, k, shared, table, extra))


def cuGraphCreate(m, graph, flags: int):
    _put(graph, m.add([]))


def cuGraphAddKernelNode(m, node, graph, dependencies, count, parameters):
    nodes = m.get(graph)
    chain = [len(nodes)] if nodes else []
    require(_array(dependencies, count) == chain, "a kernel must follow the one before it")
    *launch, kernel, context = _NODE.unpack(string_at(parameters, _NODE.size))
    require(kernel == context == 0, "the node names a function, and so no kernel")
    nodes.append(_kernel(m, *launch))
    _put(node, len(nodes))


def cuGraphInstantiateWithFlags(m, executable, graph, flags):
    _put(executable, m.add(tuple(m.get(graph))))


def cuGraphLaunch(m, executable, stream):
    for work in m.get(executable):
        m.submit(m.queue(stream), work)


def cuGraphDestroy(m, graph):
    m.remove(graph)


def cuGraphExecDestroy(m, executable):
    m.remove(executable)


def cuTensorMapEncodeTiled(
    m, out, dtype: int, rank: int, address, extents, strides, box, steps,
    interleave: int, swizzle: int, promotion: int, fill: int,
):  # fmt: skip
    require(m.context and out % 64 == 0, "a tensor map must be aligned to 64 bytes")
    require(dtype in (1, 6, 9) and rank == 2, "the emulator knows matrices of 16-bit elements")
    require((interleave, swizzle, fill) == (0, 3, 0) and promotion < 4, "an option is wrong")
    (columns, rows), (stride,) = _array(extents, 2), _array(strides, 1)
    width, height = _array(box, 2, c_uint32)
    require(address % 16 == stride % 16 == 0 and stride == 2 * columns, "it is not aligned")
    require(rows and columns and width == 64 and 0 < height <= 256, "a size is out of range")
    require(_array(steps, 2, c_uint32) == [1, 1], "the steps must be 1")
    memmove(out, MAP.pack(address, rows, columns, height), MAP.size)


def cuGetExportTable(m, table, name):
    """NVRTC asks for the driver's private cache."""
    raise Refusal(500, "there are no private tables", misuse=False)
