/* What we keep behind libibverbs' structures. abi.py has the layouts that the emulator reads. */
#pragma once

#include <infiniband/verbs.h>

#include "rdmalab.h"

/* The entry at `head` is new if it has the next number, much as hardware's owner bit tells. */
struct completion_ring {
    uint64_t head;
    struct completion {
        struct ibv_wc wc;
        uint64_t time;
        uint64_t number; /* from 1 */
    } entries[];
};

struct cq {
    union {
        struct ibv_cq plain;
        struct ibv_cq_ex extended;
    };
    struct completion_ring *ring;
    struct completion current; /* between ibv_start_poll and ibv_end_poll */
};

/* A work request of any kind. Its scatter list, or its inline data, follows it. */
struct request {
    uint64_t wr_id, remote_addr, compare_add, swap;
    struct ibv_ah *ah;
    uint32_t opcode, flags, imm_data, rkey, remote_qpn, remote_qkey;
    uint32_t sges, bytes_after;
};

struct batch {
    char *bytes;
    size_t length, room, last; /* `last` is where the newest request starts */
};

struct qp {
    struct ibv_qp_ex extended;
    struct batch batch;   /* between ibv_wr_start and ibv_wr_complete */
    struct request usual; /* the last send that the emulator accepted */
};

void set_work_calls(struct ibv_context_ops *ops);
void set_builder_calls(struct ibv_qp_ex *qp);
void set_polling_calls(struct ibv_cq_ex *cq);
