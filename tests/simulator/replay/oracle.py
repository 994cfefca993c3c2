"""Judges replays by what handlers were told and by what the provider did. It imports nothing from the product.

A fact is a pair: a question, such as a call's name or a race's, and the answer that the handler got.
"""

from collections import defaultdict

DOUBT = ("any call", "in doubt")


class Oracle:
    def __init__(self, demand):
        self._demand = demand
        self._acted_on = defaultdict(dict)  # By run, then question.
        self._performed = defaultdict(set)  # By run.
        self._rivals = defaultdict(set)  # By run and effect: those that must not be performed beside it.

    def told(self, run_id, question, answer):
        first = self._acted_on[run_id].get(question, answer)
        self._demand(first == answer, "P9", "%s acted on %s = %s, and is now told %s", run_id, question, first, answer)

    def replaces(self, run_id, fallback, effect):
        self._rivals[run_id, fallback].add(effect)
        self._rivals[run_id, effect].add(fallback)

    def called(self, run_id, name, facts):
        self._demand(DOUBT not in facts, "P9", "%s called the function of %s after a doubt", run_id, name)

    def performed(self, run_id, effect, facts):
        performed = self._performed[run_id]
        self._demand(effect not in performed, "P6", "%s performed %s twice", run_id, effect)
        beside = sorted(self._rivals[run_id, effect] & performed)
        self._demand(not beside, "P9", "%s performed %s beside %s", run_id, effect, beside)
        performed.add(effect)
        for question, answer in facts:
            self.told(run_id, question, answer)
            self._acted_on[run_id][question] = answer

    def told_performed(self, run_id, effect):
        self._demand(effect in self._performed[run_id], "P9", "%s was told that %s was performed", run_id, effect)

    @property
    def effects(self):
        return sum(map(len, self._performed.values()))
