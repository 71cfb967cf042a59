"""A planning agent's logged plan states: when a subgoal becomes unavailable, replan from the logs.

The planner is any callable from a state and the unavailable ones to the next plan state. In real use it is a language
model and each call costs; here it picks at random from a table.
"""

import random

from sr_agents.tabular import SequenceSR

START, GOAL = "read the request", "send the report"
NEXT_STATES = {
    START: ["query the warehouse", "call the sales API", "ask for an export"],
    "query the warehouse": ["join the tables"],
    "call the sales API": ["page through results"],
    "ask for an export": ["parse the CSV"],
    "join the tables": ["clean the rows"],
    "page through results": ["clean the rows"],
    "parse the CSV": ["clean the rows"],
    "clean the rows": ["chart in a notebook", "chart in a spreadsheet"],
    "chart in a notebook": ["write the summary"],
    "chart in a spreadsheet": ["write the summary"],
    "write the summary": [GOAL],
}
MAY_FAIL = ["query the warehouse", "call the sales API", "chart in a notebook", "chart in a spreadsheet"]


class Planner:
    def __init__(self, seed):
        self.rng, self.calls = random.Random(seed), 0

    def __call__(self, state, unavailable):
        self.calls += 1
        return self.rng.choice([option for option in NEXT_STATES[state] if option not in unavailable])


def restart(planner, unavailable=()):
    """Ask the planner for every step from the start."""
    route = [START]
    while route[-1] != GOAL:
        route.append(planner(route[-1], unavailable))
    return route


def replan(planner, memory, state, unavailable):
    """Follow the logs where they show a way on, and ask the planner only where they do not."""
    memory.drop(unavailable)
    route = [state]
    while route[-1] not in memory or (rest := memory.plan(route[-1], GOAL)) is None:
        route.append(planner(route[-1], [unavailable]))
    return route + rest[1:]


def main(n_trials=100):
    print("logged plans | planner calls to recover: by restarting | by replanning")
    rows = []
    for n_logs in (1, 3, 10):
        restarting, replanning = Planner(0), Planner(0)
        for trial in range(n_trials):
            logger = Planner(trial)
            logs = [restart(logger) for _ in range(n_logs)]
            failed = logger.rng.choice([state for state in logs[-1] if state in MAY_FAIL])
            stuck_in = logs[-1][logs[-1].index(failed) - 1]
            restart(restarting, [failed])
            route = replan(replanning, SequenceSR(logs), stuck_in, failed)
            assert failed not in route and route[-1] == GOAL
        rows.append((n_logs, restarting.calls / n_trials, replanning.calls / n_trials))
        print("{:12} | {:39.2f} | {:13.2f}".format(*rows[-1]))
    return rows


if __name__ == "__main__":
    main()
