"""The graph that every format lowers to, and its inputs and outputs. It knows no format and no device."""
