"""Measures how far two answers to one prompt lie apart, from the likeliest tokens at each position that they share."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from infermeter.workloads.serve.answers.messages import NO_SPELLING, Answer, Position

#: No probability counts as lower than this, since servers round what they tell.
_MIN_PROBABILITY = 1e-6
#: Only a list of at least this many tokens makes it telling that a token is missing from it.
_MIN_TOKENS_IN_A_FULL_LIST = 5
#: The margin of an answer that no probability explains, as where its text is not what its tokens spell.
_GARBLED = math.inf


@dataclass(frozen=True)
class Difference:
    """How two answers differ, up to and including the first token at which they part."""

    #: The sum of the KL divergences, over this many positions, at this many of which both wrote the same token.
    divergence: float = 0.0
    positions: int = 0
    agreed: int = 0
    #: The index of the token at which they part, or None if they do not.
    parted_at: int | None = None
    #: By how much, in log-probability, the reference preferred its own token there.
    margin: float = 0.0
    #: Whether the other token was not among the reference's likeliest at all. The margin is then a lower bound.
    is_unlisted: bool = False

    def plus(self, other: Difference) -> Difference:
        """Return this difference with the positions of another added. Where they part stays as it is."""
        return replace(
            self,
            divergence=self.divergence + other.divergence,
            positions=self.positions + other.positions,
            agreed=self.agreed + other.agreed,
        )


def divergence(reference: dict[str, float], other: dict[str, float]) -> float:
    """Return the KL divergence between two lists of the likeliest tokens, with all remaining tokens as one.

    A token that the other list lacks gets the probability that is most in that side's favour, and no more than its
    last listed token has. So the figure is a little below the divergence over the whole vocabulary.
    """
    shared = [token for token in reference if token in other]
    missing = [token for token in reference if token not in other]
    reference_rest = max(1 - sum(reference.values()), _MIN_PROBABILITY)
    other_unshared = max(1 - sum(other[token] for token in shared), _MIN_PROBABILITY)
    scale = other_unshared / (reference_rest + sum(reference[token] for token in missing))
    ceiling = min(other.values())
    guesses = {token: min(reference[token] * scale, ceiling) for token in missing}
    pairs = [(reference[token], other[token]) for token in shared]
    pairs += [(reference[token], guesses[token]) for token in missing]
    pairs.append((reference_rest, other_unshared - sum(guesses.values())))
    total = sum(ours * math.log(max(ours, _MIN_PROBABILITY) / max(theirs, _MIN_PROBABILITY)) for ours, theirs in pairs)
    return max(total, 0.0)


def compare(reference: Answer, other: Answer, start: int = 0) -> Difference:
    """Return how an answer differs from the reference. It may continue the reference's first `start` tokens."""
    ours = _without_end_token(reference.positions)[start:]
    theirs = _without_end_token(other.positions)
    total = Difference()
    for index, (our_position, their_position) in enumerate(zip(ours, theirs), start):
        is_same = our_position.token == their_position.token
        if not our_position.rivals:
            return total
        if not (_is_whole(our_position) and _is_whole(their_position)):
            # Such tokens do not show whether the answers part here. The texts do, if this place in them is known.
            is_place_known = not start and NO_SPELLING not in reference.tokens[1:index]
            if not is_place_known and reference.text != other.text:
                return total
            if not _texts_agree_beyond(reference, other, index):
                is_same = False
            elif not is_same:  # the servers stream one character's bytes in different ways
                return total
        if not their_position.rivals:  # its probabilities were NaN
            return replace(total, parted_at=index, margin=_GARBLED)
        total = total.plus(Difference(divergence(our_position.by_token(), their_position.by_token()), 1, is_same))
        if not is_same:
            return _parted(
                total, index, our_position, their_position.token if _is_whole(their_position) else NO_SPELLING
            )

    shared_count = min(len(ours), len(theirs))
    if len(theirs) < len(ours) and not other.is_cut:
        return _parted(total, start + shared_count, ours[shared_count], NO_SPELLING)
    if len(ours) < len(theirs) and not reference.is_cut:
        return _parted(total, start + shared_count, theirs[shared_count], NO_SPELLING)
    if not start and reference.is_spelt_by_tokens and not other.is_spelt_by_tokens and len(ours) >= len(theirs):
        return total if other.text.strip() in reference.text else replace(total, parted_at=0, margin=_GARBLED)
    return total


def _without_end_token(positions: list[Position]) -> list[Position]:
    """Return an answer's positions without the token that ends it, which only some servers tell."""
    return positions[:-1] if positions and positions[-1].token == NO_SPELLING else positions


def _is_whole(position: Position) -> bool:
    """Return whether a token has a text of its own, and is neither a part of a character nor several parts joined."""
    return position.token != NO_SPELLING and (position.token.isascii() or position.token in position.rivals)


def _texts_agree_beyond(reference: Answer, other: Answer, token_count: int) -> bool:
    """Return whether two texts are the same for a character more than the reference's first tokens spell."""
    spelt = "".join(reference.tokens[:token_count]).lstrip()
    ours, theirs = reference.text.lstrip(), other.text.lstrip()
    end = len(ours) - len(ours[len(spelt) :].lstrip()) + 1
    return ours[:end] == theirs[:end]


def _parted(total: Difference, index: int, position: Position, token: str) -> Difference:
    """Return a difference that ends at a position, where the other side wrote this token."""
    by_token = position.by_token()
    if not by_token:
        return replace(total, parted_at=index)
    least = min(by_token.values())
    margin = math.log(max(by_token.values()) / by_token.get(token, least))
    is_unlisted = token not in by_token and len(by_token) >= _MIN_TOKENS_IN_A_FULL_LIST
    return replace(total, parted_at=index, margin=margin, is_unlisted=is_unlisted)
