"""The numbers and layouts of <infiniband/verbs.h> on x86-64, and of library/objects.h."""

import ctypes
import errno
import struct
from ctypes import c_char, c_int32, c_uint8, c_uint16, c_uint32, c_uint64
from enum import IntEnum, IntFlag
from typing import Any, TypeVar

from emu.workloads.commands.linux import Memory
from protocols.transport import work

MOST_SGES = 32
MOST_INLINE_BYTES = 1024
MOST_REQUESTS = 32768
GRH_BYTES = 40

RC, UC, UD = 2, 3, 4
SERVICES = {RC: "rc", UC: "uc", UD: "ud"}
_OTHER_SERVICES = {
    8: "a raw packet queue pair",
    **dict.fromkeys((9, 10), "an XRC queue pair"),
    0xFF: "a vendor's own type of queue pair, such as DC or SRD",
}
LOCAL_WRITE, REMOTE_WRITE, REMOTE_READ, REMOTE_ATOMIC, ZERO_BASED, ON_DEMAND = 1, 2, 4, 8, 32, 64
FENCE, SIGNALED, SOLICITED, INLINE = 1, 2, 4, 8
WITH_GRH, WITH_IMMEDIATE = 1, 2

# By ibv_wr_opcode: the model's operation, whether it has immediate data, and the ibv_wc_opcode.
OPCODES = [
    (work.WRITE, False, 1),
    (work.WRITE, True, 1),
    (work.SEND, False, 0),
    (work.SEND, True, 0),
    (work.READ, False, 2),
    (work.COMPARE_SWAP, False, 3),
    (work.FETCH_ADD, False, 4),
]
RECEIVED, RECEIVED_WRITE = 128, 129
STATUSES = {
    None: 0,
    work.LOCAL_LENGTH_ERROR: 1,
    work.LOCAL_PROTECTION_ERROR: 4,
    work.FLUSHED: 5,
    work.BAD_RESPONSE: 7,
    work.REMOTE_INVALID_REQUEST: 9,
    work.REMOTE_ACCESS_ERROR: 10,
    work.REMOTE_OPERATION_ERROR: 11,
    work.RETRY_EXCEEDED: 12,
    work.RNR_RETRY_EXCEEDED: 13,
}

REQUEST = struct.Struct("5Q8I")
SGE = struct.Struct("QII")
COMPLETION = struct.Struct("Q4I4s3I2HB3xQQ")
RING_HEADER_BYTES = 8


class State(IntEnum):
    RESET = 0
    INIT = 1
    RTR = 2
    RTS = 3
    SQD = 4
    SQE = 5
    ERR = 6


class Event(IntEnum):
    CQ_ERR = 0
    QP_FATAL = 1
    QP_REQ_ERR = 2
    QP_ACCESS_ERR = 3
    COMM_EST = 4
    PORT_ACTIVE = 9
    PORT_ERR = 10
    SRQ_LIMIT_REACHED = 15
    QP_LAST_WQE_REACHED = 16


Mask = IntFlag(
    "Mask",
    "STATE CUR_STATE EN_SQD_ASYNC_NOTIFY ACCESS_FLAGS PKEY_INDEX PORT QKEY AV PATH_MTU TIMEOUT "
    "RETRY_CNT RNR_RETRY RQ_PSN MAX_QP_RD_ATOMIC ALT_PATH MIN_RNR_TIMER SQ_PSN MAX_DEST_RD_ATOMIC "
    "PATH_MIG_STATE CAP DEST_QPN",
)


class Refusal(OSError):
    """Hardware gives only the errno. We keep the reason, in case the program then fails."""

    def __init__(self, reason: str, code: int = errno.EINVAL) -> None:
        super().__init__(code, reason)


class Unsupported(OSError):
    def __init__(self, what: str) -> None:
        super().__init__(errno.EOPNOTSUPP, what)


def check_service(qp_type: int) -> None:
    if qp_type not in SERVICES:
        raise Unsupported(_OTHER_SERVICES.get(qp_type, f"a queue pair of type {qp_type}"))


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class AhAttr(ctypes.Structure):
    _fields_ = _fields(
        (c_uint8 * 16, "dgid"),
        (c_uint32, "flow_label"),
        (c_uint8, "sgid_index hop_limit traffic_class"),
        (c_uint16, "dlid"),
        (c_uint8, "sl src_path_bits static_rate is_global port_num"),
    )


class QpCap(ctypes.Structure):
    _fields_ = _fields(
        (c_uint32, "max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data")
    )


_QP_NUMBERS = "qp_state cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num"
_QP_SMALL_NUMBERS = (
    (c_uint16, "pkey_index alt_pkey_index"),
    (c_uint8, "en_sqd_async_notify sq_draining max_rd_atomic max_dest_rd_atomic min_rnr_timer"),
    (c_uint8, "port_num timeout retry_cnt rnr_retry alt_port_num alt_timeout"),
)


class QpAttr(ctypes.Structure):
    _fields_ = _fields(
        (c_uint32, f"{_QP_NUMBERS} qp_access_flags"),
        (QpCap, "cap"),
        (AhAttr, "ah_attr alt_ah_attr"),
        *_QP_SMALL_NUMBERS,
    )


class KernelQpAttr(ctypes.Structure):
    """struct ib_uverbs_qp_attr"""

    _fields_ = _fields(
        (c_uint32, f"qp_attr_mask {_QP_NUMBERS} qp_access_flags"),
        (AhAttr, "ah_attr alt_ah_attr"),
        (QpCap, "cap"),
        *_QP_SMALL_NUMBERS,
    )


class QpInitAttr(ctypes.Structure):
    _fields_ = _fields(
        (c_uint64, "qp_context send_cq recv_cq srq"),
        (QpCap, "cap"),
        (c_uint32, "qp_type sq_sig_all"),
    )


class DeviceAttr(ctypes.Structure):
    _fields_ = _fields(
        (c_char * 64, "fw_ver"),
        (c_uint64, "node_guid sys_image_guid max_mr_size page_size_cap"),
        (c_uint32, "vendor_id vendor_part_id hw_ver max_qp max_qp_wr device_cap_flags max_sge"),
        (c_int32, "max_sge_rd max_cq max_cqe max_mr max_pd max_qp_rd_atom max_ee_rd_atom"),
        (c_int32, "max_res_rd_atom max_qp_init_rd_atom max_ee_init_rd_atom atomic_cap max_ee"),
        (c_int32, "max_rdd max_mw max_raw_ipv6_qp max_raw_ethy_qp max_mcast_grp"),
        (c_int32, "max_mcast_qp_attach max_total_mcast_qp_attach max_ah max_fmr max_map_per_fmr"),
        (c_int32, "max_srq max_srq_wr max_srq_sge"),
        (c_uint16, "max_pkeys"),
        (c_uint8, "local_ca_ack_delay phys_port_cnt"),
    )


class PortAttr(ctypes.Structure):
    _fields_ = _fields(
        (c_uint32, "state max_mtu active_mtu gid_tbl_len port_cap_flags max_msg_sz"),
        (c_uint32, "bad_pkey_cntr qkey_viol_cntr"),
        (c_uint16, "pkey_tbl_len lid sm_lid"),
        (c_uint8, "lmc max_vl_num sm_sl subnet_timeout init_type_reply active_width active_speed"),
        (c_uint8, "phys_state link_layer flags"),
        (c_uint16, "port_cap_flags2"),
    )


_Structure = TypeVar("_Structure", bound=ctypes.Structure)


def read(kind: type[_Structure], memory: Memory, address: int) -> _Structure:
    return kind.from_buffer_copy(memory.read(address, ctypes.sizeof(kind)))
