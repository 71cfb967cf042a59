"""The map from observations to slow coordinates, as a part of a policy."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy import linalg
from scipy.spatial import KDTree

from sr_agents.agents.policy import Blueprint, Policy
from sr_agents.agents.settings import AUTO, DeepSettings
from sr_agents.common.arrays import in_chunks, k_nearest
from sr_agents.data.dataset import Dataset
from sr_agents.data.summary.distinct import distinct_states
from sr_agents.data.summary.slow_features import MAX_COORDINATES
from sr_agents.networks.encoders import Whitener
from sr_agents.tasks.task import RewardTask

NCoordinates = Annotated[int, Field(ge=1, le=MAX_COORDINATES)]


class Embedding:
    """Maps observations to points, and offsets between points to the axes that a low level was trained on."""

    def __init__(self, whitener: Whitener) -> None:
        self.whitener = whitener
        #: (width, k) from whitened observations to slow coordinates, and (k, 8) from those to the low level's axes.
        self.projection = np.zeros((whitener.width, 0), np.float32)
        self.axes = np.zeros((0, MAX_COORDINATES), np.float32)

    def whitened_steps(self, data: Dataset, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Fit the whitener, and give both ends of a draw of transitions."""
        self.whitener.fit(data.states)
        index = rng.choice(len(data), min(len(data), 200_000, 2**25 // self.whitener.width), replace=False)
        before, after = map(self.whitener.of_array, data.ends(index))
        return before, after

    def set_projection(self, projection: np.ndarray, whitened: np.ndarray) -> None:
        """Use new slow coordinates, turned so that on the states `whitened` they look to the low level like the old."""
        if np.array_equal(projection, self.projection):
            return
        before = whitened @ self.projection @ self.axes
        axes = np.eye(projection.shape[1], MAX_COORDINATES)
        if before.any():
            axes = axes @ linalg.orthogonal_procrustes(whitened @ projection @ axes, before)[0]
        self.projection, self.axes = projection, axes.astype(np.float32)

    def __call__(self, observations: np.ndarray, projection: np.ndarray | None = None) -> np.ndarray:
        """Slow coordinates, (n, k)."""
        whiten, projection = self.whitener.of_array, self.projection if projection is None else projection
        return in_chunks(lambda chunk: whiten(chunk) @ projection, observations, 2**22 // self.whitener.width)


class EmbeddingPolicy[Plan](Policy[Plan]):
    """A policy with an `Embedding`, which it saves."""

    def __init__(self, blueprint: Blueprint, settings: DeepSettings) -> None:
        super().__init__(blueprint)
        self.encoder = blueprint.encoder(settings)
        self.settings: Any = settings
        self.embedding = Embedding(self.encoder.whitener)

    def confuses(self, achieved: np.ndarray, samples: RewardTask) -> bool:
        """Samples that are neighbours in slow coordinates should achieve nearly the same."""
        if distinct_states(samples.observations) is not None:
            return False
        every = 1 + len(achieved) // 2000
        points, achieved = self.embedding(samples.observations[::every]), achieved[::every].astype(float)
        neighbours = k_nearest(KDTree(points), points, 2)[1][:, -1]
        return bool(np.square(achieved - achieved[neighbours]).sum(1).mean() > 0.5 * achieved.var(0).sum())

    def tables(self) -> dict[str, np.ndarray]:
        return {"projection": self.embedding.projection, "axes": self.embedding.axes}

    def set_tables(self, tables: dict[str, np.ndarray]) -> None:
        """Takes its own out of `tables`."""
        if tables:
            self.embedding.projection, self.embedding.axes = tables.pop("projection"), tables.pop("axes")
            self.settings.choose("n_coordinates", self.embedding.projection.shape[1] or AUTO)
