"""scikit-learn estimators that train on either side, for `Pipeline` and the hyperparameter searches."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import base
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from model_specs.errors import InputError
from model_specs.options import ModelSource, get_spec
from twinzoo.data import Split, Task, load_data
from twinzoo.predictor import Predictor, task_of
from twinzoo.training import train

_SETTINGS = ("epochs", "batch_size", "learning_rate", "widths", "activation", "dropout", "latent_dim")


class _Estimator(base.BaseEstimator):
    """A setting that is None stays as the model's recipe has it.

    Args:
        model: A catalog name, a spec or a spec file.
        framework: "keras" or "torch".
        image_shape: The image that each row of a 2-D `X` holds. Without it, such an `X` is a table, whose
            columns are scaled in `fit`. An `X` of more dimensions is always images.
        options: Any other settings, as `twinzoo.train` takes them.
    """

    _task: ClassVar[Task]
    _usual_model: ClassVar[str]

    def __init__(
        self,
        model: ModelSource | None = None,
        *,
        framework: str | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        widths: int | tuple[int, ...] | None = None,
        activation: str | None = None,
        dropout: float | None = None,
        latent_dim: int | None = None,
        image_shape: tuple[int, ...] | None = None,
        options: dict[str, Any] | None = None,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.framework = framework
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.widths = widths
        self.activation = activation
        self.dropout = dropout
        self.latent_dim = latent_dim
        self.image_shape = image_shape
        self.options = options
        self.device = device
        self.random_state = random_state

    def _train(self, X: np.ndarray, y: np.ndarray | None) -> Self:
        model = self.model or self._usual_model
        if task_of(spec := get_spec(model)) != self._task:
            raise InputError(f"{type(self).__name__} needs a model of kind {self._task}, and {spec.name} is not.")
        options = {name: getattr(self, name) for name in _SETTINGS if getattr(self, name) is not None}
        options |= self.options or {}
        if not options.get("patience", spec.recipe.patience):
            options.setdefault("validation_split", 0.0)  # scikit-learn holds rows out itself
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)

        is_table = X.ndim == 2 and self.image_shape is None
        data = load_data(X, y, task=self._task, kind="table" if is_table else "image", shape=self.image_shape)
        run = train(
            model,
            data,
            framework=self.framework,
            device=self.device,
            seed=int(seed),
            progress=False,
            **options,
        )
        checkpoint = run.checkpoint
        if is_table:
            # In float32 a row's answer depends, in its last digits, on the rows beside it.
            checkpoint = replace(checkpoint, weights={name: w.astype(float) for name, w in checkpoint.weights.items()})
        self.predictor_ = Predictor(checkpoint, run.framework, self.device)
        self.history_, self._row_shape = run.history, X.shape[1:]
        return self

    def _inputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, allow_nd=True)
        read = self.predictor_.preprocessing
        if read.kind == "table":
            return X.astype(float, copy=False)
        images: Split = self.predictor_.read(X, polarity="keep").held_out
        return images.inputs()


class Classifier(base.ClassifierMixin, _Estimator):
    """A zoo classifier, `mlp` by default."""

    _task, _usual_model = "classifier", "mlp"

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, allow_nd=True)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("A classifier needs two classes or more, and y has one class.")
        return self._train(X, numbers)

    def predict_proba(self, X: Any) -> np.ndarray:
        inputs = self._inputs(X)
        return self.predictor_.probabilities(inputs)

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class Regressor(base.RegressorMixin, _Estimator):
    """A zoo regressor, `mlp_regressor` by default, for one target or several."""

    _task, _usual_model = "regressor", "mlp_regressor"

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, allow_nd=True, multi_output=True, y_numeric=True)
        self._target_shape = y.shape[1:]
        return self._train(X, y.astype(float))

    def predict(self, X: Any) -> np.ndarray:
        inputs = self._inputs(X)
        return self.predictor_.outputs(inputs).reshape(len(inputs), *self._target_shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Autoencoder(base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, _Estimator):
    """A zoo autoencoder or VAE, `shallow_ae` by default. It transforms rows into their codes."""

    _task, _usual_model = "autoencoder", "shallow_ae"

    def fit(self, X: Any, y: Any = None) -> Self:
        self._train(validate_data(self, X, allow_nd=True), None)
        self._n_features_out = int(np.prod(self.predictor_.spec.latent_shape))
        return self

    def transform(self, X: Any) -> np.ndarray:
        inputs = self._inputs(X)
        return self.predictor_.encode(inputs).reshape(len(inputs), -1)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Codes back to rows, in the shape and the units that `fit` was given."""
        check_is_fitted(self)
        codes, predictor = check_array(X, dtype=float), self.predictor_
        if codes.shape[1] != self._n_features_out:
            raise InputError(f"X has {codes.shape[1]} features, and a code has {self._n_features_out}.")
        decoded = predictor.decode(codes.reshape(len(codes), *predictor.spec.latent_shape))
        if len(self._row_shape) == 3 and self._row_shape != decoded.shape[1:]:
            decoded = np.moveaxis(decoded, -1, 1)
        return decoded.reshape(len(codes), *self._row_shape) * predictor.preprocessing.pixel_max

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus each row's mean squared error, so that the lowest scores are the anomalies."""
        inputs = self._inputs(X)
        return -self.predictor_.errors(inputs, self.predictor_.outputs(inputs))

    def score(self, X: Any, y: Any = None) -> float:
        return float(self.score_samples(X).mean())
