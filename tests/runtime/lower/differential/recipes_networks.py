"""Small networks, written with Paddle's own layers and exported as its users export them."""

from model import OLD, base, paddle, recipe


@recipe(only=1)
def fluid_network(m):
    layers = base.layers
    x = m.feed([m.batch(), 3, m.size(9, 14), m.size(9, 14)])

    def conv(x, **options):
        return layers.conv2d(x, 4, m.choice([1, 3]), padding="SAME", **options)

    def gated(x):
        gate = layers.fc(layers.reduce_mean(x, [2, 3]), 4, act="sigmoid")
        return layers.elementwise_mul(x, gate, axis=0)

    blocks = [
        lambda x: layers.batch_norm(conv(x, groups=m.choice([1, 2, 4])), act=m.choice(["relu", "swish"]), is_test=True),
        lambda x: x + conv(layers.hard_swish(conv(x))),
        lambda x: layers.pool2d(x, 3, m.choice(["max", "avg"]), m.randint(1, 2), 1),
        lambda x: x + layers.resize_bilinear(conv(x, stride=2), layers.shape(x)[2:], align_corners=m.flip()),
        lambda x: layers.conv2d_transpose(x, 4, filter_size=2, stride=2, act="leaky_relu"),
        lambda x: layers.shuffle_channel(layers.concat(layers.split(x, 2, 1)[::-1], 1), 2),
        lambda x: layers.prelu(layers.instance_norm(x, epsilon=1e-3), "channel"),
        lambda x: layers.dropout(layers.pad2d(x, [1, 0, 0, 1], "edge"), 0.2, is_test=True),
        gated,
    ]
    x = conv(x)
    for block in m.choices(blocks, k=5):
        x = block(x)
    return layers.softmax(layers.transpose(x, [0, 2, 3, 1])), layers.reduce_max(x, [2, 3])


@recipe(only=2)
def image_network(m):
    nn, functional = paddle.nn, paddle.nn.functional
    x = m.feed([m.batch(), 3, m.size(9, 14), m.size(9, 14)])

    def conv(x, **options):
        return nn.Conv2D(4, 4, 3, padding=1, **options)(x)

    def attend(x):
        shape = paddle.shape(x)
        tokens = nn.LayerNorm(4)(x.flatten(2).transpose([0, 2, 1]))
        tokens = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, activation="gelu")(tokens)
        return tokens.transpose([0, 2, 1]).reshape([0, 4, shape[2], shape[3]])

    blocks = [
        lambda x: m.choice([nn.ReLU6, nn.Hardswish, nn.Silu, nn.Mish, nn.PReLU])()(nn.BatchNorm2D(4)(conv(x))),
        lambda x: x + conv(x, groups=4, padding_mode=m.choice(["zeros", "replicate", "circular"])),
        lambda x: x * functional.hardsigmoid(nn.Conv2D(4, 4, 1)(nn.AdaptiveAvgPool2D(1)(x))),
        lambda x: x * nn.Conv1D(1, 1, 3, padding=1)(x.mean([2, 3]).unsqueeze(1)).transpose([0, 2, 1]).unsqueeze(-1),
        lambda x: functional.interpolate(nn.AdaptiveMaxPool2D(3)(x), paddle.shape(x)[2:], mode="bicubic") + x,
        lambda x: functional.interpolate(conv(x, stride=2), scale_factor=2, mode=m.choice(["nearest", "bilinear"])),
        lambda x: m.choice([nn.MaxPool2D, nn.AvgPool2D])(3, m.randint(1, 2), 1)(x),
        lambda x: nn.PixelShuffle(2)(nn.Conv2D(4, 16, 1)(x))[:, :, 1:-1:2, ::2],
        lambda x: paddle.roll(nn.GroupNorm(2, 4, 1e-3)(x), (1, -2), (2, 3)),
        lambda x: nn.LocalResponseNorm(3)(nn.Pad2D([1, 0, 2, 1], "reflect")(x)),
        lambda x: (x - x.mean([2, 3], keepdim=True)) / (x.std([2, 3], keepdim=True) + 0.5),
        attend,
    ]
    x = nn.Conv2D(3, 4, 3)(x)
    for block in m.choices(blocks, k=5):
        x = block(x)
    return x, functional.softmax(nn.Linear(4, 3)(x.max([2, 3])))


@recipe(only=2)
def text_network(m):
    nn, functional = paddle.nn, paddle.nn.functional
    ids = m.feed([m.batch(), m.size(2, 7)], "int64", 0, 9)
    ones, length = paddle.ones_like(ids), paddle.shape(ids)[1]
    positions = paddle.cumsum(ones, 1) - ones if m.flip() else paddle.arange(length).unsqueeze(0).expand_as(ids)
    x = nn.Embedding(9, 8, padding_idx=0)(ids) + nn.Embedding(8, 8)(positions)
    padding = ((ids == 0).astype("float32") * -1e4).unsqueeze([1, 2])
    causal = paddle.triu(paddle.full([length, length], -1e4), 1)
    x = nn.TransformerDecoderLayer(8, 2, 8, 0.0, normalize_before=m.flip())(x, x, causal, padding)
    scores = paddle.einsum("bld,bmd->blm", x, functional.normalize(x, axis=-1))
    pooled = paddle.where((ids > 0).unsqueeze(-1), x, paddle.zeros_like(x)).sum(1)
    return functional.log_softmax(scores), functional.cosine_similarity(pooled, x[:, -1]), paddle.tanh(x[:, 0])


@recipe
def quantised_network(m):
    """Through Paddle's own passes. Its activations are few, so that none is likely to lie between two levels."""
    if OLD:
        from paddle.fluid.contrib.slim import quantization

        conv, dense = base.layers.conv2d, base.layers.fc
    else:
        from paddle.static import quantization

        conv, dense = paddle.static.nn.conv2d, paddle.static.nn.fc
    x = m.feed([m.batch(), 2, 4, 4], make=lambda each: m.numpy.uniform(-1, 1, each))
    y = dense(conv(conv(x, 4, 3, act="relu"), 4, 1, groups=4), 3)
    weights = m.choice(["abs_max", "channel_wise_abs_max"])
    activations, linear, as_int8 = m.choice(["moving_average_abs_max", "range_abs_max"]), m.flip(), m.flip()

    def rewrite(program):
        scope, place = base.global_scope(), base.CPUPlace()
        graph = base.framework.IrGraph(base.core.Graph(program.desc), for_test=True)
        is_linear = linear and not OLD
        options = {"scope": scope, "place": place, "weight_quantize_type": weights}
        insert = quantization.QuantizationTransformPassV2 if is_linear else quantization.QuantizationTransformPass
        insert(activation_quantize_type="moving_average_abs_max" if is_linear else activations, **options).apply(graph)
        for node in graph.all_persistable_nodes():
            if "scale" in node.name() and node.shape() == [1]:
                scope.var(node.name()).get_tensor().set(m.values([1], low=0.5, high=2), place)
        if not is_linear:
            quantization.QuantizationFreezePass(**options).apply(graph)
        elif as_int8:
            quantization.QuantWeightPass(scope, place).apply(graph)
        return graph.to_program()

    m.rewrite = rewrite
    return y
