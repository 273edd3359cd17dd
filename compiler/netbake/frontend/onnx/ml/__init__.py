"""The domain `ai.onnx.ml`. Its operators hold what was learnt in attributes, which the importer makes into weights.

Where the standard is vague, as it is on two classes, these do what ONNX Runtime does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx

from netbake.errors import NetbakeError, suggest
from netbake.frontend.onnx.call import Call
from netbake.frontend.onnx.ml import features, linear, trees
from netbake.frontend.onnx.ml.attributes import Attributes
from netbake.te import Tensor

DOMAIN = "ai.onnx.ml"

_BUILDERS: dict[str, Callable[[Call, Attributes], Tensor | Sequence[Tensor]]] = {
    "ArrayFeatureExtractor": features.array_feature_extractor,
    "Binarizer": features.binarizer,
    "CategoryMapper": features.category_mapper,
    "FeatureVectorizer": features.feature_vectorizer,
    "Imputer": features.imputer,
    "LabelEncoder": features.label_encoder,
    "LinearClassifier": linear.linear_classifier,
    "LinearRegressor": linear.linear_regressor,
    "Normalizer": features.normalizer,
    "OneHotEncoder": features.one_hot_encoder,
    "SVMClassifier": linear.svm_classifier,
    "SVMRegressor": linear.svm_regressor,
    "Scaler": features.scaler,
    "TreeEnsemble": trees.ensemble,
    "TreeEnsembleClassifier": trees.classifier,
    "TreeEnsembleRegressor": trees.regressor,
    "ZipMap": features.zip_map,
}
ML_OPERATORS = frozenset(f"{DOMAIN}.{name}" for name in _BUILDERS)


def import_ml(call: Call) -> Sequence[Tensor]:
    op = call.node.op_type
    known = onnx.defs.get_schema(op, DOMAIN).attributes  # later versions only add to them, but for LabelEncoder 2
    for name, value in call.attributes.items():
        if name not in known and (op, name) != ("LabelEncoder", "classes_strings"):
            raise NetbakeError(f'{op} has no attribute "{name}"', hint=suggest(name, known))
        if isinstance(value, onnx.TensorProto) and (
            name not in known or known[name].type != onnx.defs.OpSchema.AttrType.TENSOR
        ):
            raise NetbakeError(f'the attribute "{name}" of {op} cannot be a tensor')
    results = _BUILDERS[op](call, Attributes(call))
    return [results] if isinstance(results, Tensor) else results
