"""The switching theorem in FourRooms: two SRs give the SR of "go to w, then follow π", with no new learning."""

import gymnasium as gym
import numpy as np

from sr_agents.plots.tabular import plot_switching_advantage
from sr_agents.tabular import optimal_policy, subgoal_policy, switching_advantages, switching_successor_matrix

GAMMA = 0.95


def simulate(env, start, subgoal, seeking, policy, n_episodes):
    """The mean discounted visits of really running the switching policy."""
    rng, visits = np.random.default_rng(0), np.zeros(env.observation_space.n)
    for episode in range(n_episodes):
        state, _ = env.reset(seed=episode, options={"start": start})
        switched = False
        for step in range(150):
            visits[state] += GAMMA**step / n_episodes
            switched |= state == subgoal
            state = env.step(rng.choice(4, p=policy[state]) if switched else seeking[state])[0]
    return visits


def main(n_episodes=300):
    env = gym.make("SR/FourRooms-v0", slip=0.1, rewards={(11, 11): 1.0})
    world, start = env.unwrapped, (1, 1)
    transitions, state = world.transition_matrix(), world.observation_of(start)
    rewards = world.reward_function(np.arange(len(transitions)))
    # A policy that knows its way only in the room with the reward, and walks at random elsewhere.
    in_last_room = (world.cells >= (8, 7)).all(axis=1)
    policy = np.where(in_last_room[:, None], np.eye(4)[optimal_policy(transitions, rewards, GAMMA)], 0.25)

    advantages = switching_advantages(transitions, rewards, GAMMA, policy)
    plot_switching_advantage(env, advantages, state).savefig("switching_advantage.png", dpi=80)
    print("subgoal  | advantage | value by the theorem | value by simulation")
    rows = []
    for subgoal in (state, world.observation_of((3, 6)), world.observation_of((7, 9)), advantages[state].argmax()):
        predicted = switching_successor_matrix(transitions, subgoal, GAMMA, policy)[state] @ rewards
        seeking = subgoal_policy(transitions, subgoal, GAMMA)
        simulated = simulate(env, start, subgoal, seeking, policy, n_episodes) @ rewards
        rows.append((advantages[state, subgoal], predicted, simulated))
        print("{!s:8} | {:9.3f} | {:20.3f} | {:19.3f}".format(world.cell_of(subgoal), *rows[-1]))
    return rows


if __name__ == "__main__":
    main()
