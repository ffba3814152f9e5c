import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine, make_regression
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from twinzoo.estimators import Autoencoder, Classifier, Regressor
from twinzoo.frameworks import FRAMEWORKS

QUICK = {"epochs": 20, "learning_rate": 0.03, "batch_size": 100}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("framework", ["torch", pytest.param("keras", marks=pytest.mark.slow)])
@pytest.mark.parametrize("estimator", [Classifier, Regressor, Autoencoder])
def test_scikit_learns_checks(estimator, framework):
    results = check_estimator(estimator(framework=framework, **QUICK), on_fail=None)
    assert len(results) > 40
    assert {found["check_name"]: found["exception"] for found in results if found["status"] == "failed"} == {}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_search_over_a_pipeline(framework):
    x, y = load_wine(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(Autoencoder(framework="torch", epochs=100), Classifier(framework=framework, **QUICK))
    search = RandomizedSearchCV(
        pipeline, {"classifier__learning_rate": [1e-9, 0.03]}, n_iter=2, cv=2, error_score="raise"
    )
    search.fit(x, y.map(dict(enumerate("abc"))))
    assert search.best_params_ == {"classifier__learning_rate": 0.03}
    assert search.best_score_ > 0.85
    assert set(search.predict(x)) == set("abc")


def test_classes_past_nine_keep_their_order():
    y = np.repeat(np.arange(12) * 10, 5)
    x = np.eye(12)[y // 10]
    assert (Classifier(framework="torch", **QUICK).fit(x, y).predict(x) == y).all()


def test_linear_regression_matches_least_squares():
    x, y = make_regression(200, 4, n_targets=2, noise=5, random_state=0)
    ours = Regressor("linear_regression", framework="torch").fit(x, y)
    np.testing.assert_allclose(ours.predict(x), LinearRegression().fit(x, y).predict(x), atol=0.01)


def test_images_come_back_in_their_own_shape_and_range():
    x = load_digits().data
    coder = Autoencoder(framework="torch", image_shape=(8, 8), options={"min_steps": 500}).fit(x)
    rebuilt = coder.inverse_transform(coder.transform(x))
    assert np.square(rebuilt - x).mean() < x.var(axis=0).mean() / 5
    np.testing.assert_allclose(coder.score_samples(x), -np.square((rebuilt - x) / 16).mean(axis=1), rtol=1e-3)
