"""Place fields are columns of the SR and grid fields are its eigenvectors (Stachenfeld et al. 2017).

Both follow the shape of the room: a field does not spread through a wall.
"""

import gymnasium as gym

from sr_agents.plots.tabular import plot_eigenvectors, plot_place_fields
from sr_agents.tabular import successor_matrix


def main():
    for room in ("SquareRoom", "RoundRoom", "DividedRoom"):
        env = gym.make(f"SR/{room}-v0")
        successors = successor_matrix(env.unwrapped.transition_matrix(), gamma=0.98)
        plot_place_fields(env, successors).savefig(f"{room}_place_fields.png", dpi=70)
        plot_eigenvectors(env, successors, k=8, first=16).savefig(f"{room}_grid_fields.png", dpi=70)
        print(f"Wrote {room}_place_fields.png and {room}_grid_fields.png")


if __name__ == "__main__":
    main()
