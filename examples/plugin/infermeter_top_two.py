"""A task for infermeter: a classifier whose users are shown its two likeliest labels."""

from infermeter.tasks.classification import Classification
from infermeter.tasks.interface import Reply, Score


class TopTwo(Classification):
    """Answers with two labels, and is right if the true one is among them."""

    name = "top-two"
    head = "text-classification"
    metric = "top_two_accuracy"

    def predicts_answers(self):
        return True

    def answer(self, prepared, model):
        logits = model.outputs(prepared.pieces[0]).get("logits")
        return [self.settings.labels[number] for number in (-logits).argsort()[:2]]

    def reply(self, prepared, model, label, baseline):
        return Reply(self.answer(prepared, model), label)

    def score(self, baseline, candidate):
        truth = baseline.answer[0] if baseline.label is None else self.settings.labels[baseline.label]
        score = Score()
        score.add(self.metric, truth in baseline.answer, truth in candidate.answer)
        return score

    def show(self, answer):
        return " or ".join(answer)
