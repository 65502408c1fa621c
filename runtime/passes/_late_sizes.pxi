# Reads each size as late as it can be, so that reading it keeps no product from taking the work that follows.
# Part of _rewriter.pyx.

cdef enum:
    MOST_MOVED = 16  # at one op, or a chain would take quadratic time. The rest are repeats, which the next sweep merges.


cdef bint postpone_sizes(region, dict uses, dict measures) except -1:
    """A size follows its tensor through the elementwise ops that come before its own first reader.

    `uses` counts the reads of each value, and `measures` those that read only a size. Tells whether any size has moved.
    """
    cdef list nodes = [], inputs
    cdef dict sizes = {}  # the nodes, by the tensor that each reads
    cdef set unread = set()
    cdef bint has_moved = False
    for node in <list?>region.nodes:
        nodes.append(node)
        op, inputs = node.op, node.inputs
        for x in inputs:
            unread.discard(x)
        for inner in <tuple?>node.regions:
            unread.clear()
            has_moved |= postpone_sizes(inner, uses, measures)
        if op is size:
            sizes.setdefault(inputs[0], []).append(node)
            unread.add(node.output)
        if not unread or not (op is binary or op is unary or op.name == "quantize"):
            continue
        for x in inputs:
            if x in sizes and x.dims == node.output.dims and uses.get(x, 0) - measures.get(x, 0) == inputs.count(x):
                for moved in [each for each in sizes.pop(x) if each.output in unread][:MOST_MOVED]:
                    moved.inputs, has_moved = [node.output], True
                    sizes.setdefault(node.output, []).append(moved)
                    nodes.append(moved)
    if has_moved:
        region.nodes = list(dict.fromkeys(reversed(nodes)))[::-1]  # a node that moved keeps its last position
    return has_moved
