def stencil_bytes(space, loop, body):
    return 0
