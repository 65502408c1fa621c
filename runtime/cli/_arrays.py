"""A model's outputs as arrays that any numpy can save and load, with no pickle and no other package."""

from typing import Any

import numpy as np

from ..forms.containers import ContainerForm
from ..forms.labels import DictForm, ScoresForm, StringsForm
from ..forms.numbers import Bfloat16Form
from ..graph.ports import TensorSpec, require_plain


def require_arrays(ports: list[TensorSpec]) -> None:
    require_plain([spec for spec in ports if isinstance(spec._form, ContainerForm | DictForm)], "this command")


def storable(spec: TensorSpec, output: Any) -> Any:
    """Dicts become a matrix, with a column for each class in the model's order."""
    form = spec._form
    if isinstance(form, ScoresForm):
        return np.array([[row[key] for key in form.keys] for row in output], np.float32).reshape(-1, len(form.keys))
    if isinstance(form, StringsForm | Bfloat16Form):
        return output.astype(str if isinstance(form, StringsForm) else np.float32)
    return output
