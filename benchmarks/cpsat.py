"""The plain model, one binary for each pod and node, on one CP-SAT worker.

This runs as a process of its own: OR-Tools and highspy each bundle HiGHS, so it must not import the planner.
It reads a problem as JSON, says when it starts, and prints each solution, since it may be killed at any time.
The model sees only the final state. Its optimum is a true bound, but its moves may have no valid order.
"""

import json
import sys
from collections import defaultdict
from typing import Any

from ortools.sat.python import cp_model


class Model(cp_model.CpSolverSolutionCallback):
    def __init__(self, problem: dict[str, Any]) -> None:
        super().__init__()
        self.model = model = cp_model.CpModel()
        free, gang = problem["free"], problem["gang"]
        self._homes, evictions, loads = [], [], defaultdict(list)
        for pod in problem["pods"]:
            nodes = [node for node in problem["node_sets"][pod["nodes"]] if node != pod["node"]]
            evicted, goes = model.new_bool_var(""), {node: model.new_bool_var("") for node in nodes}
            model.add_exactly_one([~evicted, *goes.values()])
            loads[pod["node"]].append((evicted, [-amount for amount in pod["holds"]]))
            for node, variable in goes.items():
                loads[node].append((variable, pod["requests"]))
            evictions.append(evicted)
            self._homes.append((evicted, goes))
        self._hosts = {node: model.new_int_var(0, gang["count"], "") for node in gang["domain_of"]}
        chosen = {domain: model.new_bool_var("") for domain in dict.fromkeys(gang["domain_of"].values())}
        model.add_exactly_one(chosen.values())
        model.add(sum(self._hosts.values()) == gang["count"])
        for node, variable in self._hosts.items():
            model.add(variable <= gang["count"] * chosen[gang["domain_of"][node]])
            loads[node].append((variable, gang["requests"]))
        for node, load in loads.items():
            variables, vectors = zip(*load, strict=True)
            for room, amounts in zip(free[node], zip(*vectors, strict=True), strict=True):
                model.add(cp_model.LinearExpr.weighted_sum(variables, amounts) <= room)
        model.add(cp_model.LinearExpr.sum(evictions) <= problem["max_evictions"])
        if problem["max_loss"] is not None:
            losses = [pod["loss"] for pod in problem["pods"]]
            model.add(cp_model.LinearExpr.weighted_sum(evictions, losses) <= problem["max_loss"])
        model.minimize(cp_model.LinearExpr.sum(evictions))

    def on_solution_callback(self) -> None:
        moves = [
            (pod, next(node for node, variable in goes.items() if self.value(variable)))
            for pod, (evicted, goes) in enumerate(self._homes)
            if self.value(evicted)
        ]
        slots = [node for node, variable in self._hosts.items() for _ in range(self.value(variable))]
        print(json.dumps({"moves": moves, "slots": slots}), flush=True)


def main() -> None:
    problem = json.load(sys.stdin)
    print("started", flush=True)
    model, solver = Model(problem), cp_model.CpSolver()
    solver.parameters.num_workers = 1
    print(json.dumps({"status": solver.status_name(solver.solve(model.model, model))}), flush=True)


if __name__ == "__main__":
    main()
