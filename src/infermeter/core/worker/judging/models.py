"""A measured runner as the model that a task asks for outputs. It notes what it gives, for later checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from infermeter.core.building.feeding import Feed, single_pass_inputs
from infermeter.core.spec import registry
from infermeter.core.worker.judging.raw_output import non_finite_kinds, outputs_of
from infermeter.data.batches import Batches
from infermeter.data.encoding import MAX_JUDGED_TOKENS
from infermeter.data.store import arrays_of
from infermeter.runtimes.runner import Runner
from infermeter.tasks.common.batching import split_outputs
from infermeter.tasks.common.decoders import Decoder, PassDecoder, TransformersDecoder, with_tokens
from infermeter.tasks.common.types import DECODER_INPUT, Padding
from infermeter.tasks.interface import CannotAnswer, Outputs, Piece
from infermeter.workloads.interface import Job


class JudgedModel:
    """The part of a task's `Model` that every workload shares. A subclass calls its runtime."""

    def __init__(self, batches: Batches) -> None:
        self.batches = batches
        self._row_by_piece: dict[Piece, int] = {}
        #: The outputs that were given for the current input, and which kinds of values among them were not finite.
        self.given: list[Outputs] = []
        self.non_finite: set[str] = set()

    def begin(self, row_by_piece: dict[Piece, int]) -> None:
        """Start on another input, whose pieces are these rows of the store."""
        self._row_by_piece = row_by_piece
        self.given = []
        self.non_finite = set()

    def forget(self) -> None:
        """Drop any outputs that are kept, so that the model is called again."""

    def _note(self, outputs: Outputs) -> Outputs:
        """Keep outputs for the checks, and return them."""
        self.given.append(outputs)
        self.non_finite |= non_finite_kinds(list(outputs.arrays.values()), outputs.values)
        return outputs

    def outputs(self, piece: Piece) -> Outputs:
        """Return the outputs of one forward pass on a piece."""
        raise CannotAnswer("this workload makes no single forward pass. Use infermeter run")

    def decoder(self, piece: Piece, guess: Sequence[int] = ()) -> Decoder:
        """Return what continues a piece token by token."""
        return _WatchedDecoder(self._decoder(piece, guess), self.non_finite)

    def _decoder(self, piece: Piece, guess: Sequence[int]) -> Decoder:
        """Return the runtime's decoder for a piece."""
        raise NotImplementedError

    def logits_along(self, piece: Piece, tokens: list[int], first: int) -> tuple[int, Any]:
        """Feed these tokens to the decoder, and return a position with the logits from there on."""
        raise NotImplementedError


class _WatchedDecoder:
    """A decoder that notes logits which are not finite, and ends an answer at the length that is judged."""

    def __init__(self, decoder: Decoder, non_finite: set[str]) -> None:
        self._decoder = decoder
        self._non_finite = non_finite
        self.has_beams = decoder.has_beams
        self.max_new_tokens: int | None = decoder.max_new_tokens or MAX_JUDGED_TOKENS

    def next_logits(self, sequences: list[list[int]]) -> Any:
        """Return the logits that follow each sequence."""
        logits = self._decoder.next_logits(sequences)
        self._non_finite |= non_finite_kinds([logits], [])
        return logits


class CallModel(JudgedModel):
    """A runner whose call is one forward pass. Pieces are run in the batches of the store's order."""

    def __init__(self, job: Job, runner: Runner, feed: Feed) -> None:
        super().__init__(feed.batches)
        assert runner.call_on
        self._job = job
        self._call_on = runner.call_on
        self._to_host = runner.to_host
        self._fit = feed.fit
        self._groups = feed.batches.in_order()
        task = feed.batches.store.task()
        self._output_names = task.settings.outputs
        layout = feed.batches.layout
        if job.case.generate_arg:  # The output is then tokens, which do not line up with the input's.
            self._padding = Padding()
        else:
            self._padding = (
                Padding(layout.pads, layout.pad_left, layout.unit) if layout.kind == "unknown" else task.padding()
            )
        #: The number of the batch that was run last, with its rows' outputs or with what it raised.
        self._last_batch: tuple[int, list[Outputs] | BaseException] | None = None

    def forget(self) -> None:
        """Drop the last batch's outputs, so that the model is called again."""
        self._last_batch = None

    def outputs(self, piece: Piece) -> Outputs:
        """Return the outputs of one forward pass on a piece. A batch that raises does so for each of its pieces."""
        batch, position = divmod(self._row_by_piece[piece], len(self._groups[0]))
        if not self._last_batch or self._last_batch[0] != batch:
            self._last_batch = None
            try:
                self._last_batch = batch, self._run_batch(self._groups[batch])
            except (Exception, SystemExit) as error:
                self._last_batch = batch, error
        result = self._last_batch[1]
        if isinstance(result, BaseException):
            raise result
        outputs = result[position]
        if len(self._row_by_piece) > 1:  # The next batch may overwrite the runtime's buffers.
            outputs = Outputs({name: numpy.array(array) for name, array in outputs.arrays.items()}, outputs.values)
        return self._note(outputs)

    def _run_batch(self, group: list[int]) -> list[Outputs]:
        """Make one call on these rows, and return the outputs of each."""
        rows = [self.batches.store.row(number) for number in group]
        inputs = self.batches.collated(rows, self.batches.shapes(group))
        fed = arrays_of(inputs)
        outputs = outputs_of(self._to_host(self._call_on(self._fit(inputs))()), self._output_names)
        is_whole_call = self.batches.layout.whole_calls
        pieces = [Piece(arrays_of(row.inputs), row.length, is_whole_call=is_whole_call) for row in rows]
        return split_outputs(outputs, pieces, fed, self._padding)

    def _decoder(self, piece: Piece, guess: Sequence[int]) -> Decoder:
        """Return a decoder with transformers' cache on torch, and one by whole passes on any other runtime."""
        case = self._job.case
        if self._job.source == "hub" and case.runtime in (None, "torch"):
            return TransformersDecoder(self._call_module, piece)
        return PassDecoder(lambda tokens: self._single_pass(piece, tokens), guess[: self.batches.layout.max_decoded])

    def _call_module(self, arrays: dict[str, Any], arguments: dict[str, Any]) -> Any:
        """Call the torch module on these inputs with further keyword arguments, and return its own output."""
        args, kwargs = self._fit(((), arrays))
        return self._call_on((args, {**kwargs, **arguments}))()

    def _single_pass(self, piece: Piece, tokens: list[int]) -> Any:
        """Return the logits after each of these tokens, from a forward pass on this piece alone."""
        runtime = self._job.case.runtime
        if runtime and registry.runtime(runtime).shapes == "one":
            raise CannotAnswer(f"{runtime} compiles for one shape, so it cannot write an answer token by token")
        inputs = self._fit(single_pass_inputs(self.batches, with_tokens(piece, tokens)))
        outputs = outputs_of(self._to_host(self._call_on(inputs)()), self._output_names)
        return outputs.get("logits")[0, : len(tokens)]

    def logits_along(self, piece: Piece, tokens: list[int], first: int) -> tuple[int, Any]:
        """Return `first`, and the logits from there on. They come from the timed batch if that holds these tokens."""
        own_tokens = piece.arrays[DECODER_INPUT if DECODER_INPUT in piece.arrays else "input_ids"][0].tolist()
        if tokens == own_tokens:
            return first, self.outputs(piece).get("logits")[first:]
        logits = self._single_pass(piece, tokens[: first + MAX_JUDGED_TOKENS])[first:]
        self._note(Outputs({"logits": logits}))
        return first, logits
