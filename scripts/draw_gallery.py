"""Draw docs/gallery.png from scikit-learn's bundled data: python -m scripts.draw_gallery"""

import io
from pathlib import Path

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import jaxmc
from jaxmc import billiards, plot

OUTPUT_PATH = Path(__file__).parent.parent / "docs" / "gallery.png"
KEY = jax.random.key(0)


def as_pool(X: np.ndarray) -> np.ndarray:
    return np.column_stack([scale(X), np.ones(len(X))])


def draw_selection(columns: Axes, sizes: Axes) -> None:
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    selector = jaxmc.NRPASelector(model, max_features=8, rounds=12).fit(X, y)
    plot.keep_probabilities(selector, columns, most=14)
    plot.score_against_size(selector, sizes)


def draw_curves(ax: Axes) -> None:
    X, y = load_breast_cancer(return_X_y=True)
    pool, family = as_pool(X[:, 20:]), jaxmc.Linear(noise=0.3)

    def experiment(key: jax.Array, strategy: jaxmc.active.Strategy) -> dict[str, jax.Array]:
        return {"errors": jaxmc.simulate(key, strategy, pool, 2 * y - 1, budget=25).errors}

    strategies = {
        "BAAL": jaxmc.BAAL(walks=256, family=family),
        "Margin sampling": jaxmc.MarginSampling(family=family),
        "Random rows": jaxmc.RandomSampling(family=family),
    }
    table = jaxmc.sweep(experiment, KEY, 32, {"strategy": strategies}, progress=False)
    plot.learning_curves(table, ax)
    ax.set_ylim(0, 0.2)


def draw_iris(rays: Axes, tree: Axes) -> None:
    X, y = load_iris(return_X_y=True)
    pool, labels = as_pool(X[:, :2]), np.where(y == 0, 1, -1) * (np.arange(len(y)) % 15 == 0)
    body = jaxmc.VersionSpace(pool, labels, mask=labels != 0)
    plot.ray_paths(billiards.paths(billiards.init(KEY, body, rays=6)), body, rays)
    plot.search_tree(jaxmc.BAAL(2048, "committee").query(KEY, pool, labels, 6), tree, most=70)


def main() -> None:
    figure = Figure(figsize=(14, 8), layout="constrained")
    figure.get_layout_engine().set(h_pad=0.08)
    top, bottom = figure.subfigures(2, hspace=0.03)
    columns, sizes, curves = top.subplots(1, 3, gridspec_kw={"wspace": 0.06})
    rays, tree = bottom.subplots(1, 2, width_ratios=[1, 1.7])
    draw_selection(columns, sizes)
    draw_curves(curves)
    draw_iris(rays, tree)
    titles = {
        columns: "Which columns? Breast cancer",
        sizes: "How many?",
        curves: "Which rows to label?",
        rays: "Billiards among the lines that fit 10 irises",
        tree: "BAAL's tree for the next iris to label",
    }
    for ax, title in titles.items():
        ax.set_title(title, loc="left", fontweight="bold", pad=22)
    figure.savefig(rendered := io.BytesIO(), dpi=110)
    Image.open(rendered).convert("RGB").quantize(255).save(OUTPUT_PATH, optimize=True)
    print(f"{OUTPUT_PATH}: {OUTPUT_PATH.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
