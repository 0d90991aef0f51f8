"""The example NIC with one bug each: the case that names it, words of the failure, and the edit."""

from typing import NamedTuple

from support.example_nic import edited


class Mutant(NamedTuple):
    case: str
    says: str
    edits: tuple[str, ...]

    @property
    def source(self):
        return edited(*self.edits)


MUTANTS = {}


def mutant(name, case, says, *edits):
    MUTANTS[name] = Mutant(case, says, edits)


# fmt: off
# Framing.
mutant("icrc-covers-ttl", "responder/write-only", "ICRC",
       "packet + icrc(packet)", "packet + zlib.crc32(packet).to_bytes(4)")
mutant("icrc-unchecked", "responder/bad-icrc", "no answer to a bad ICRC",
       "icrc(ip[:-4]) != ip[-4:] or ", "")
mutant("icrc-half-checked", "responder/bad-icrc", "no answer to a bad ICRC",
       "icrc(ip[:-4]) != ip[-4:]", "icrc(ip[:-4])[:2] != ip[-4:-2]")
mutant("icrc-covers-fecn", "responder/accepts-any-fecn-and-reserved-bits", "nothing for",
       "or flags & 0xF or", "or flags & 0xF or ip[32] or")
mutant("pkey-unchecked", "responder/wrong-pkey", "wrong P_Key", " or pkey & 0x7FFF != 0x7FFF", "")
mutant("pkey-wrong", "responder/write-only", "P_Key 0x7fff", "<< 4, 0xFFFF,", "<< 4, 0x7FFF,")
mutant("version-unchecked", "responder/wrong-transport-version", "version", " or flags & 0xF", "")
mutant("source-unchecked", "responder/wrong-source-address", "stranger",
       " or ip[12:16] != qp.path.ip", "")
mutant("qp-number-of-16-bits", "responder/unknown-queue-pair", "another queue pair",
       "self.qps.get(number & MASK)", "self.qps.get(number & 0xFFFF | 0x10000)")
mutant("answers-wrong-qp", "responder/write-only", "destination QP",
       'given.pop("peer_qp")', 'given.pop("peer_qp") + 1')
mutant("ip-checksum-wrong", "responder/write-only", "IP checksum",
       "-int.from_bytes(ip) %", "int.from_bytes(ip) %")
mutant("pad-count-zero", "requester/write-padding", "payload of 1 B", "flags | pad << 4", "flags")
mutant("pad-is-data", "responder/send-padding", "size=1", "-4 - (flags >> 4 & 3)", "-4")
mutant("udp-port-varies", "requester/one-udp-port", "one UDP", "self.qp & 0x3FFF", "psn & 0x3FFF")
mutant("dscp-dropped", "requester/dscp", "DSCP 0", "0x45, self.tos,", "0x45, self.tos & 3,")

# The responder's sequence.
GAP = "            if not self.nak_sent:\n"
SEQUENCE_NAK = "self.answer(ACK, self.receive_psn, self.aeth(SEQUENCE))"
mutant("ack-over-gap", "responder/gap-draws-nak", "got ACK",
       "        if ahead < 0:\n",
       "        self.receive_psn += max(ahead, 0)\n        ahead = min(ahead, 0)\n"
       "        if ahead < 0:\n")
mutant("no-nak", "responder/gap-draws-nak", "nothing for", SEQUENCE_NAK, "pass")
mutant("nak-of-received-psn", "responder/gap-draws-nak", "got NAK (sequence",
       SEQUENCE_NAK, "self.answer(ACK, psn, self.aeth(SEQUENCE))")
mutant("nak-of-last-good-psn", "responder/gap-draws-nak", "got NAK (sequence",
       SEQUENCE_NAK, "self.answer(ACK, self.receive_psn - 1, self.aeth(SEQUENCE))")
mutant("nak-with-reserved-code", "responder/gap-draws-nak", "reserved syndrome",
       "self.aeth(SEQUENCE)", "self.aeth(0x67)")
mutant("nak-counts-a-message", "responder/gap-draws-nak", "got MSN 2",
       "self.aeth(SEQUENCE))", "(int.from_bytes(self.aeth(SEQUENCE)) + 1).to_bytes(4))")
mutant("duplicate-window-of-22-bits", "responder/psn-half-range", "got NAK (sequence",
       "if ahead < 0:", "if -2**22 < ahead < 0:", "elif ahead > 0:", "elif ahead:")
mutant("nak-for-every-packet", "responder/one-nak-for-a-gap", "no answer after the NAK",
       GAP, "            if True:\n")
mutant("nak-only-once", "responder/second-gap-draws-nak", "nothing for",
       "            self.nak_sent = False\n", "")
mutant("early-write-executed", "responder/gap-draws-nak", "in memory",
       GAP, "            if opcode == WRITE + ONLY:\n"
       "                self.nic.store(int.from_bytes(body[:8]), body[16:])\n" + GAP)
mutant("psn-compared-without-wrap", "responder/psn-wrap-gap", "NAK (sequence",
       "distance(psn, self.receive_psn)", "psn - (self.receive_psn & MASK)")
mutant("ack-psn-plus-one", "responder/write-only", "got ACK",
       "self.answer(ACK, psn, self.aeth())", "self.answer(ACK, psn + 1, self.aeth())")
mutant("acks-only-at-end", "responder/ack-request-mid-message", "nothing for",
       "if asks and opcode < READ:", "if asks and opcode < READ and self.under_way is None:")
mutant("ack-passes-read", "responder/responses-in-order", "READ_RESPONSE",
       "self.answer(ACK, psn, self.aeth())",
       "self.answers.appendleft(self.path.frame(ACK, psn, self.aeth()))")
mutant("msn-stuck", "responder/msn-counts-messages", "got MSN 0", "self.msn += ends", "pass")
mutant("msn-counts-packets", "responder/msn-counts-messages", "MSN",
       "self.msn += ends", "self.msn += 1")
mutant("msn-skips-reads", "responder/msn-counts-messages", "MSN", "        self.msn += 1\n", "")
mutant("msn-backwards", "responder/msn-counts-messages", "MSN",
       "self.msn & MASK", "(1 if self.msn == 3 else self.msn) & MASK")
mutant("msn-of-8-bits", "responder/many-messages", "MSN", "self.msn & MASK", "self.msn & 0xFF")
mutant("invented-credits", "responder/send-only", "credits",
       "syndrome: int = OK", "syndrome: int = 9")

# Duplicates.
DUPLICATE_ACK = "self.answer(ACK, self.receive_psn - 1, self.aeth())"
mutant("duplicate-ignored", "responder/duplicate-write", "nothing for", DUPLICATE_ACK, "pass")
mutant("duplicate-naked", "responder/duplicate-write", "got NAK", DUPLICATE_ACK, SEQUENCE_NAK)
mutant("duplicate-acked-with-own-psn", "responder/duplicate-write", "got ACK",
       DUPLICATE_ACK, "self.answer(ACK, psn, self.aeth())")
mutant("duplicate-counted", "responder/duplicate-write", "MSN",
       DUPLICATE_ACK, "self.msn += 1; " + DUPLICATE_ACK)
mutant("duplicate-write-executed", "responder/duplicate-write", "in memory", DUPLICATE_ACK,
       "self.nic.store(int.from_bytes(body[:8]), body[16:]); " + DUPLICATE_ACK)
mutant("duplicate-send-delivered", "responder/duplicate-send", "no completion", DUPLICATE_ACK,
       "self.receives and self.complete(self.receives.popleft()); " + DUPLICATE_ACK)
mutant("duplicate-ends-message", "responder/duplicate-within-message", "invalid request",
       DUPLICATE_ACK, "self.under_way = None; " + DUPLICATE_ACK)
READ_AGAIN = "                self.answer_read(psn, body)"
mutant("duplicate-read-counted", "responder/duplicate-read-reads-again", "got MSN 2",
       READ_AGAIN, READ_AGAIN.replace("self", "self.msn += 1; self"))
mutant("duplicate-read-rewinds", "responder/duplicate-read", "got NAK (sequence",
       READ_AGAIN, READ_AGAIN.replace("self", "self.receive_psn = psn + self"))
mutant("duplicate-read-ignored", "responder/duplicate-read", "nothing for",
       READ_AGAIN, "                pass")
mutant("duplicate-read-unchecked", "responder/duplicate-read-with-bad-key", "READ_RESPONSE",
       '            if self.nic.allows("read", *struct.unpack(">QII", body)):', "            if 1:")
mutant("duplicate-atomic-executed", "responder/duplicate-fetch-add-atomic", "original",
       "        elif psn in self.results:\n",
       "        elif psn in self.results:\n            self.atomic(opcode, psn, body)\n"
       "            self.msn, self.receive_psn = self.msn - 1, self.receive_psn - 1\n"
       "        elif False:\n")
mutant("one-atomic-result-kept", "responder/atomic-results-are-kept", "ATOMIC_ACK",
       "len(self.results) > self.max_reads", "len(self.results) > 1")
mutant("lowest-atomic-forgotten", "responder/psn-wrap-duplicate-atomic", "nothing for",
       "next(iter(self.results))", "min(self.results)",
       "psn, self.aeth() + self.results[psn])\n        return",
       "psn, self.aeth() + old.to_bytes(8))\n        return")
mutant("atomic-results-shared", "responder/atomic-results-are-apart", "original",
       "field(default_factory=dict)", "field(default_factory=lambda shared={}: shared)")

# Data and memory.
mutant("write-acked-but-lost", "responder/write-only", "in memory",
       "self.nic.store(address + self.placed, body)", "pass")
mutant("write-offset-forgotten", "responder/write-segmentation", "in memory",
       "address + self.placed, body", "address, body")
mutant("read-offset-forgotten", "responder/read-segmentation", "of the payload",
       "data[at * self.mtu :][: self.mtu]", "data[: len(data[at * self.mtu :][: self.mtu])]")
mutant("read-takes-one-psn", "responder/read-segmentation", "got NAK (sequence",
       "self.receive_psn += self.answer_read", "self.receive_psn += 0 < self.answer_read")
mutant("read-without-last", "responder/read-segmentation", "READ_RESPONSE_LAST",
       "(count - 2), READ_LAST]", "(count - 2), READ_MIDDLE]")
mutant("extra-packet-at-mtu", "responder/read-exact-mtu", "READ_RESPONSE_FIRST",
       "max(1, -(-size // self.mtu))", "size // self.mtu + 1")
mutant("zero-length-needs-key", "responder/write-zero-length", "access error", "size == 0 or ", "")
mutant("immediate-swapped", "responder/send-immediate", "immediate=",
       "int.from_bytes(body[:4])}", "int.from_bytes(body[:4][::-1])}")
mutant("write-uses-receive", "responder/write-uses-no-receive", "no completion",
       "if ends and needs_receive:", "if ends and self.receives:")
mutant("completion-of-last-packet", "responder/send-segmentation", "size=",
       "size={total}", "size={len(body)}")
mutant("receives-last-in-first-out", "responder/receives-in-order", "expected",
       "self.receives.append(work)", "self.receives.appendleft(work)")
mutant("atomic-returns-new", "responder/fetch-add", "original",
       "= old.to_bytes(8)", "= new.to_bytes(8)")
mutant("atomic-adds-32-bits", "responder/fetch-add", "original",
       "% 2**64", "% 2**32 | old >> 32 << 32")
mutant("swap-always", "responder/compare-swap-unequal", "in memory", "if old == compare", "if True")
mutant("swap-compares-32-bits", "responder/compare-swap-unequal", "in memory",
       "if old == compare", "if (old ^ compare) % 2**32 == 0")

# Refusals.
mutant("rnr-nak-counts-a-message", "responder/rnr-nak", "got MSN 2",
       "return RNR | self.rnr_timer", "self.msn += 1; return RNR | self.rnr_timer")
mutant("rkey-low-byte-ignored", "responder/write-bad-rkey", "remote access error",
       "self.regions.get(rkey,", "self.regions.get(rkey & ~0xFF | 0x11,")
mutant("rights-unchecked", "responder/write-without-permission", "remote access error",
       "right in rights and ", "")
mutant("end-off-by-one", "responder/read-out-of-bounds", "remote access error",
       "<= end)", "<= end + 1)")
mutant("last-byte-refused", "responder/region-edges", "access error", "<= end)", "< end)")
mutant("start-unchecked", "responder/write-out-of-bounds", "access error",
       "start <= address and ", "")
mutant("stale-rkey", "responder/deregistered-rkey", "access error",
       'self.regions[given["rkey"]] = (0, 0, [])', "pass")
mutant("misaligned-atomic-executed", "responder/misaligned-atomic", "invalid request",
       "address % 8", "address % 4")
mutant("opcode-sequence-unchecked", "responder/first-within-write", "invalid request",
       "self.under_way != (None if starts else kind)", "not starts and self.under_way != kind")
mutant("read-within-write", "responder/read-within-write", "invalid request",
       "self.under_way is not None or len", "len")
mutant("fatal-nak-of-last-good-psn", "responder/write-bad-rkey", "got NAK (remote access",
       "psn, self.aeth(syndrome))", "psn - (syndrome in ERRORS), self.aeth(syndrome))")
mutant("short-packet-accepted", "responder/short-middle-of-send", "invalid request",
       " or (len(body) < self.mtu and not ends)", "")
mutant("dma-length-unchecked", "responder/write-longer-than-its-length", "invalid request",
       "total > length or ", "")
mutant("receive-overrun", "responder/send-overflows-receive", "invalid request",
       "total > self.receives[0].size", "total > self.receives[0].size + 3")
mutant("survives-error", "responder/access-error-ends-connection", "queue pair in error",
       "                self.fail()\n", "                pass\n")
mutant("receives-not-flushed", "responder/error-flushes-receives", "to complete",
       "while self.receives:", "while False:")
mutant("no-rnr-nak", "responder/rnr-nak", "RNR NAK", "return RNR | self.rnr_timer", "return 0")
mutant("rnr-timer-wrong", "responder/rnr-nak", "timer 0", "RNR | self.rnr_timer", "RNR")
mutant("rnr-nak-takes-psn", "responder/rnr-nak", "got ACK",
       "return RNR | self.rnr_timer", "self.receive_psn += 1; return RNR | self.rnr_timer")

# The requester.
mutant("request-psn-skips", "requester/write-only", "got WRITE_ONLY",
       "frame(opcode, psn, body, flags", "frame(opcode, psn + 1, body, flags")
mutant("read-reserves-one-psn", "requester/read-segmentation", "read 1",
       "self.packets_in(work.size)", "(1 if work.fetches else self.packets_in(work.size))",
       "len(data) != min(self.mtu, work.size - offset)", "False")
mutant("dma-length-of-packet", "requester/write-segmentation", "dma_length",
       "work.rkey, work.size - offset)", "work.rkey, min(self.mtu, work.size))")
mutant("address-of-32-bits", "requester/write-only", "address",
       "work.remote + offset", "work.remote + offset & 0xFFFFFFFF")
mutant("never-asks-for-ack", "requester/asks-for-last-ack", "AckReq", "ask=ends", "ask=0")
mutant("zero-immediate-dropped", "requester/send-immediate", "SEND_LAST_IMMEDIATE",
       "work.immediate is not None", "work.immediate")
mutant("operands-swapped", "requester/compare-swap", "swap_or_add",
       "work.value, work.compare", "work.compare, work.value")
mutant("atomic-result-swapped", "requester/fetch-add", "in memory", "data[::-1] if", "data if")
mutant("always-solicited", "requester/solicited-event", "solicited", " and work.solicited", "")
mutant("fence-ignored", "requester/fence-after-read", "past the fence",
       " or (work.fence and fetching)", "")
mutant("fence-ignores-atomics", "requester/fence-after-atomic", "past the fence",
       "work.fence and fetching", 'work.fence and fetching and self.sends[0].op == "read"')
mutant("resend-not-solicited", "requester/resend-keeps-solicited-event", "solicited",
       "ends and work.solicited", "ends and work.solicited and psn >= self.unsent")
mutant("resend-without-immediate", "requester/resend-keeps-immediate-data", "IMMEDIATE",
       "work.immediate is not None", "work.immediate is not None and psn >= self.unsent")
mutant("read-resumed-from-last-try", "requester/read-resumed-twice", "address",
       "work.remote + offset,", "work.remote + offset - work.value,",
       "opcode, body = READ, reth", "opcode, body, work.value = READ, reth, offset")
mutant("no-timer-after-rnr", "requester/timeout-after-rnr-nak", "nothing for",
       "if self.deadline == inf:", "if self.deadline == inf and not self.rnr_until:")
mutant("too-many-reads", "requester/outstanding-read-limit", "outstanding",
       "fetching >= self.max_reads", "fetching > self.max_reads")
mutant("atomics-unlimited", "requester/outstanding-atomic-limit", "outstanding",
       "fetching += work.fetches", 'fetching += work.op == "read"')
mutant("response-acknowledges-nothing", "requester/read-response-acknowledges", "no completion",
       "syndrome <= OK else psn\n",
       "syndrome <= OK else psn\n        if opcode != ACK and psn != self.unacked: return\n")
mutant("nak-acknowledges-its-psn", "requester/sequence-nak", "again",
       "syndrome <= OK else psn", "syndrome <= SEQUENCE else psn")
mutant("completes-at-first-ack", "requester/no-completion-before-ack", "no completion",
       "min(covered, self.sends[0].end)", "self.sends[0].end")
mutant("ack-completes-one", "requester/coalesced-ack", "expected",
       "while self.unacked < covered and", "if self.unacked < covered and")
mutant("ghost-ack-accepted", "requester/ghost-ack", "no completion",
       "psn = self.unacked + distance(psn, self.unacked)",
       "psn = min(self.unacked + distance(psn, self.unacked), self.unsent - 1)")
mutant("stale-nak-obeyed", "requester/stale-nak", "no completion",
       "not self.unacked <= psn < self.unsent", "psn >= self.unsent")
mutant("ack-completes-read", "requester/ack-past-read", "READ_REQUEST",
       " and not self.sends[0].fetches", "")
mutant("credits-taken-for-nak", "requester/ack-with-credits", "expected",
       "opcode == ACK and syndrome <= OK", "opcode == ACK and syndrome == OK")
RETRY = "        elif syndrome == SEQUENCE:\n            self.retry()\n"
mutant("nak-ignored", "requester/sequence-nak", "nothing for",
       RETRY, RETRY.replace("self.retry()", "pass"))
mutant("nak-spends-no-retry", "requester/sequence-nak-spends-retry", "retry-exceeded",
       RETRY, RETRY.replace("retry()", "go_back()"))
mutant("resumes-past-nak", "requester/sequence-nak", "again",
       RETRY, RETRY + "            self.next += 1\n")
mutant("go-back-0", "requester/go-back-n", "got WRITE_FIRST",
       RETRY, RETRY + "            self.next = self.sends[0].first\n")
mutant("resends-only-one", "requester/sequence-nak", "nothing for",
       "self.next = work.end if work.fetches else psn + 1",
       "self.next = max(self.unsent, work.end if work.fetches else psn + 1)")
mutant("resumed-read-keeps-address", "requester/lost-middle-read-response", "address",
       "work.remote + offset", "work.remote")
mutant("no-timeout", "requester/timeout-interval", "nothing for",
       "self.deadline = self.nic.now + 4.096e-6 * 2**self.timeout", "pass")
mutant("timeout-early", "requester/timeout-interval", "at least",
       "2**self.timeout", "2 ** (self.timeout - 1)")
mutant("timeout-late", "requester/timeout-interval", "at most",
       "2**self.timeout", "2 ** (self.timeout + 3)")
mutant("timer-never-stops", "requester/timer-stops", "expected",
       "if psn < self.next:", "if True:")
mutant("timer-not-restarted", "requester/ack-restarts-timer", "after the ACK",
       "        self.deadline = inf\n        if psn < self.next:\n            self.start_timer()\n",
       "        if psn >= self.next:\n            self.deadline = inf\n")
mutant("retries-for-ever", "requester/retry-count-3", "retry-exceeded", "self.retries -= 1", "pass")
mutant("one-retry-too-few", "requester/retry-count-3", "again",
       "self.retries == 0", "self.retries <= 1")
RELOAD = "self.rnr_retries = self.retry_count, self.rnr_retry\n        self.deadline"
mutant("retries-not-reloaded", "requester/retry-count-reloads", "again",
       RELOAD, RELOAD.replace("self.retry_count", "self.retries"))
mutant("rnr-retries-not-reloaded", "requester/rnr-retry-reloads", "again",
       RELOAD, RELOAD.replace("self.rnr_retry\n", "self.rnr_retries\n"))
mutant("rnr-spends-retry", "requester/timeout-after-rnr-nak", "retry-exceeded",
       "-= self.rnr_retry != 7", "-= self.rnr_retry != 7; self.retries -= self.retries > 0")
mutant("rnr-wait-skipped", "requester/rnr-wait-41ms", "RNR wait", " + rnr_seconds(timer)", "")
mutant("rnr-code-0-is-short", "requester/rnr-wait-655ms", "RNR wait", "code or 32", "code or 1")
mutant("rnr-7-runs-out", "requester/rnr-retry-endless", "again", "-= self.rnr_retry != 7", "-= 1")
mutant("rnr-retries-for-ever", "requester/rnr-retry-2", "rnr-retry-exceeded",
       "-= self.rnr_retry != 7", "-= 0")
mutant("fatal-nak-retried", "requester/access-error-nak", "remote-access-error",
       "self.fail(ERRORS[syndrome])", "self.retry()")
mutant("errors-not-flushed", "requester/access-error-nak", "flushed",
       '            status = "flushed"\n', "")
mutant("reserved-code-obeyed", "requester/reserved-nak-code", "reserved code",
       " or syndrome > OPERATION", "", "syndrome - RNR", "1")
mutant("long-response-stored", "requester/read-response-too-long", "no completion",
       "len(data) != min", "len(data) < min")
mutant("short-response-completes", "requester/read-response-too-short", "no completion",
       "len(data) != min", "len(data) > min")
mutant("response-kind-unchecked", "requester/wrong-response-to-atomic", "an error",
       ' and (opcode == ATOMIC_ACK) == (work.op != "read")', "")
mutant("timer-restarted-by-sending", "requester/new-requests-do-not-restart-timer", "only new",
       "if self.deadline == inf:", "if True:")
mutant("ack-ahead-ignored", "requester/ack-ahead-of-retry", "expected",
       "max(psn, self.next), False", "self.next, False")
mutant("one-implied-nak-only", "requester/ack-past-read", "again",
       "max(psn, self.next), False", "max(psn, self.next), self.went_back")
mutant("length-of-16-bits", "requester/write-over-64-kib", "dma_length",
       "work.rkey, work.size - offset)", "work.rkey, work.size - offset & 0xFFFF)")

# CM and congestion.
mutant("cm-two-connections", "cm/duplicate-request", "communication id",
       " and peer not in self.accepted", "")
mutant("cm-mtu-ignored", "cm/path-mtu", "expected", "128 << (mad[74] >> 4)", "1024")
mutant("cm-wrong-reason", "cm/no-listener", "reason 28", '">xxH", 8', '">xxH", 28')
mutant("cm-serves-after-drep", "cm/disconnect", "after the DREP", "pop(peer).fail()", "pop(peer)")
mutant("no-cnp", "congestion/mark-draws-cnp", "CNP", "ip[1] & 3 == 3", "False")
mutant("cnp-for-any-ect", "congestion/no-cnp-without-mark", "got CNP",
       "ip[1] & 3 == 3", "ip[1] & 1")
mutant("cnp-too-short", "congestion/mark-draws-cnp", "16 B", "bytes(16), flags", "bytes(8), flags")
mutant("cnp-ignored", "congestion/cnp-cuts-rate", "CNPs to slow", "qp.on_cnp()", "pass")
mutant("rate-stays-low", "congestion/rate-recovers", "usual", "min(10 * (", "min(0 * (")
mutant("pause-ignored", "congestion/pause-holds-requests", "a pause", "quanta * 512", "0")
mutant("pause-in-bytes", "congestion/pause-holds-responses", "a pause",
       "quanta * 512", "quanta * 64")
mutant("pause-of-any-priority", "congestion/pause-is-for-one-priority", "other priorities",
       " and frame[17] >> PRIORITY & 1", "")
mutant("xon-ignored", "congestion/pause-of-zero-resumes", "pause time of 0",
       "self.now + quanta * 512 / RATE", "max(self.paused_until, self.now + quanta * 512 / RATE)")
# fmt: on

# What the specification leaves to the device. No case may fail for any of these.
LIBERTIES = {
    "acks-every-packet": ("if asks and opcode < READ:", "if opcode < READ:"),
    "coalesces-acks": (
        "        self.answers.append(self.path.frame(opcode, psn, body))",
        "        is_ack = self.answers and self.answers[-1][42::12][:2] == bytes([ACK, OK])\n"
        "        if is_ack and opcode == ACK and psn > self.coalesced:\n"
        "            self.answers.pop()\n"
        "        self.coalesced = psn\n"
        "        self.paced_until = max(self.paced_until, self.nic.now + 1e-4)\n"
        "        self.answers.append(self.path.frame(opcode, psn, body))",
    ),
    "gives-credits": (
        "        return (syndrome << 24",
        "        syndrome = min(len(self.receives), 4) if syndrome == OK else syndrome\n"
        "        return (syndrome << 24",
    ),
    "counts-read-at-its-end": (
        'header = b"" if opcode == READ_MIDDLE else self.aeth()',
        "header = b'' if opcode == READ_MIDDLE else self.aeth()\n"
        "            if opcode == READ_FIRST and not distance(psn, self.receive_psn):\n"
        "                header = (int.from_bytes(header) - 1).to_bytes(4)",
    ),
    "naks-again-after-a-duplicate": (DUPLICATE_ACK, "self.nak_sent = False; " + DUPLICATE_ACK),
    "asks-for-every-ack": ("ask=ends", "ask=1"),
    "window-of-two": (
        "ask=ends",
        "ask=1",
        "        fetching = 0\n",
        "        fetching = 0\n        if self.next >= self.unacked + 2:\n            return\n",
    ),
    "slow-timer": ("2**self.timeout", "3.9 * 2**self.timeout"),
    "waits-longer-after-rnr": (" + rnr_seconds(timer)", " + 2 * rnr_seconds(timer)"),
    "goes-back-further": (
        RETRY,
        RETRY + "            self.next = self.sends[0].first if self.sends else self.next\n",
        "go-back-n,",
        "",
    ),
    "no-migration-bit": ("flags | pad << 4", "flags & ~0x40 | pad << 4"),
    "dirty-padding": ("body + bytes(pad)", "body + b'\\xee' * pad"),
    "responder-only": ("post-send,post-write,post-read,post-atomic,", ""),
    "sends-only": (
        "write,read,atomic,receive,post-send,post-write,post-read,post-atomic,",
        "receive,post-send,",
    ),
    "writes-only": (
        "write,read,atomic,receive,post-send,post-write,post-read,post-atomic,",
        "write,post-write,",
    ),
}
