"""The two halves of every transport. As they stand here they do nothing, as before a connection."""

from typing import Final

from mypy_extensions import i64

from protocols.clock import NEVER
from protocols.transport.work import FLUSHED, WorkRequest
from protocols.wire.packet import RdmaPacket


class Sender:
    """Holds the send queue, linked oldest first, and adds what is done to `completed`."""

    def __init__(self, completed: list[WorkRequest]) -> None:
        self.completed: Final = completed
        self.oldest: WorkRequest | None = None
        self._newest: WorkRequest | None = None
        self.failed = False
        self.deadline: i64 = NEVER
        self.retransmitted: i64 = 0
        self.timeouts: i64 = 0
        self.timed_out: i64 = 0  # the length of those timeouts
        self.restarts: i64 = 0  # how often it has gone back since its last progress
        self.awaits_receiver = False  # its last answer was an RNR NAK

    def post(self, request: WorkRequest) -> None:
        if self._newest is None:
            self.oldest = request
        else:
            self._newest.later = request
        self._newest = request

    def ready_at(self) -> i64:
        """From when `next_packet` may be called."""
        return NEVER

    def next_packet(self, now: i64) -> RdmaPacket:
        raise NotImplementedError

    def on_response(self, packet: RdmaPacket, now: i64) -> i64:
        """Returns how many data packets this delivered for the first time."""
        return 0

    def start_timer(self, now: i64) -> None:
        """As if it had sent a packet that wants an answer."""

    def on_deadline(self) -> None:
        pass

    def fail(self, error: str) -> None:
        """The oldest request gets the error, and the rest are flushed."""
        self.failed = True
        self.deadline = NEVER
        while (request := self.oldest) is not None:
            request.error, error = error, FLUSHED
            self.complete_oldest(request)

    def complete_oldest(self, oldest: WorkRequest) -> None:
        self.oldest, oldest.later = oldest.later, None
        if self.oldest is None:
            self._newest = None
        self.completed.append(oldest)


class Receiver:
    def __init__(self) -> None:
        self.failed = False
        self.may_send = False  # until then, `ready_at` is NEVER and need not be asked
        self.fatal_nak: i64 = 0  # the syndrome with which it failed
        self.retransmitted: i64 = 0
        # Both are for the owner to take.
        self.acknowledgement: RdmaPacket | None = None  # to send now
        self.discard_cause: str | None = None  # of the last packet, if nothing will resend it

    def on_request(self, packet: RdmaPacket, now: i64) -> i64:
        """Returns how many data packets this delivered for the first time."""
        return 0

    def ready_at(self) -> i64:
        """From when `next_packet` may be called."""
        return NEVER

    def next_packet(self) -> RdmaPacket:
        raise NotImplementedError

    def abandon(self) -> None:
        """The queue pair has been moved to the error state: send nothing more."""
