/* Work requests and completions, by the plain calls and the extended ones. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "objects.h"

#define MOST_SGES 32          /* the emulator refuses more, so they need not be copied */
#define MOST_INLINE_BYTES 1024

static void append(struct batch *batch, const void *bytes, size_t length)
{
    if (batch->length + length > batch->room) {
        batch->room = 2 * (batch->length + length);
        if (!(batch->bytes = realloc(batch->bytes, batch->room)))
            abort();
    }
    if (length)
        memcpy(batch->bytes + batch->length, bytes, length);
    batch->length += length;
}

static struct request *newest(struct batch *batch) { return (void *)(batch->bytes + batch->last); }

static void add_request(struct batch *batch, struct request request)
{
    append(batch, &(uint64_t){0}, -batch->length % sizeof(uint64_t));
    batch->last = batch->length;
    append(batch, &request, sizeof request);
}

/* Inline data is copied now, as a provider does. One byte too many is enough to be refused. */
static void add_inline(struct batch *batch, const void *data, size_t length)
{
    size_t room = MOST_INLINE_BYTES + 1 - newest(batch)->bytes_after;
    append(batch, data, length < room ? length : room);
    newest(batch)->bytes_after += length < room ? length : room;
    newest(batch)->flags |= IBV_SEND_INLINE;
}

static void add_sges(struct batch *batch, const struct ibv_sge *list, size_t count)
{
    newest(batch)->sges = count;
    if (count <= MOST_SGES) {
        append(batch, list, count * sizeof *list);
        newest(batch)->bytes_after = count * sizeof *list;
    }
}

/* On a failure, `accepted` says how many requests came before the bad one. */
static int post(const char *call, void *queue, struct batch *batch, uint32_t *accepted)
{
    int error = as_errno(CALL_AS(call, queue, batch->bytes, batch->length, accepted));
    batch->length = 0;
    return error;
}

static void note_work(void)
{
    turn->has_worked = true;
    turn->clock_reads = 0;
    turn->empty_polls = turn->free_polls;
}

static bool is_empty(const struct cq *cq)
{
    return cq->ring->entries[cq->ring->head % cq->plain.cqe].number != cq->ring->head + 1;
}

/* In all for which RC or UC could refuse it. */
static bool is_alike(const struct request *one, const struct request *other)
{
    return one->opcode == other->opcode && one->sges == other->sges &&
           one->bytes_after == other->bytes_after &&
           !((one->flags ^ other->flags) & IBV_SEND_INLINE);
}

/* False if the batch needs a call. */
static bool ring_doorbell(struct qp *qp, struct batch *batch)
{
    struct doorbell *doorbell = &turn->doorbell;
    uint64_t header[] = {turn->now, batch->length};
    bool has_room = doorbell->qp == qp && doorbell->room &&
                    is_empty((struct cq *)qp->extended.qp_base.send_cq) &&
                    doorbell->used + sizeof header + batch->length <= sizeof doorbell->posts;
    if (!has_room || !batch->length || batch->last || !is_alike(newest(batch), &qp->usual))
        return false;
    memcpy(doorbell->posts + doorbell->used, header, sizeof header);
    memcpy(doorbell->posts + doorbell->used + sizeof header, batch->bytes, batch->length);
    doorbell->used += sizeof header + batch->length;
    doorbell->room--;
    batch->length = 0;
    note_work();
    return true;
}

static int post_sends(const char *call, struct qp *qp, struct batch *batch, uint32_t *accepted)
{
    if (ring_doorbell(qp, batch))
        return 0;
    struct request last = batch->length ? *newest(batch) : qp->usual;
    int error = post(call, qp, batch, accepted);
    if (!error)
        qp->usual = last;
    return error;
}

static void add_send(struct batch *batch, const struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
    struct request request = {.wr_id = wr->wr_id, .opcode = wr->opcode, .flags = wr->send_flags,
                              .imm_data = wr->imm_data};
    bool is_atomic =
        wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    if (qp->qp_type == IBV_QPT_UD) {
        request.ah = wr->wr.ud.ah;
        request.remote_qpn = wr->wr.ud.remote_qpn;
        request.remote_qkey = wr->wr.ud.remote_qkey;
    } else {
        request.remote_addr = wr->wr.rdma.remote_addr;
        request.rkey = is_atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey;
        request.compare_add = wr->wr.atomic.compare_add;
        request.swap = wr->wr.atomic.swap;
    }
    if (is_atomic || wr->opcode == IBV_WR_RDMA_READ)
        request.flags &= ~IBV_SEND_INLINE;
    add_request(batch, request);
    if (!(request.flags & IBV_SEND_INLINE))
        add_sges(batch, wr->sg_list, wr->num_sge);
    else
        for (int at = 0; at < wr->num_sge; at++)
            add_inline(batch, (void *)wr->sg_list[at].addr, wr->sg_list[at].length);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad)
{
    struct batch batch = {0};
    uint32_t accepted = 0;
    for (struct ibv_send_wr *wr = list; wr; wr = wr->next)
        add_send(&batch, qp, wr);
    int error = post_sends("ibv_post_send", (struct qp *)qp, &batch, &accepted);
    if (error)
        for (*bad = list; accepted--;)
            *bad = (*bad)->next;
    free(batch.bytes);
    return error;
}

static int post_receives(const char *call, void *queue, struct ibv_recv_wr *list,
                         struct ibv_recv_wr **bad)
{
    struct batch batch = {0};
    uint32_t accepted = 0;
    for (struct ibv_recv_wr *wr = list; wr; wr = wr->next) {
        add_request(&batch, (struct request){.wr_id = wr->wr_id});
        add_sges(&batch, wr->sg_list, wr->num_sge);
    }
    int error = post(call, queue, &batch, &accepted);
    if (error)
        for (*bad = list; accepted--;)
            *bad = (*bad)->next;
    free(batch.bytes);
    return error;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
    return post_receives("ibv_post_recv", qp, list, bad);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
    return post_receives("ibv_post_srq_recv", srq, list, bad);
}

/* ibv_wr_* */

static struct batch *batch_of(struct ibv_qp_ex *qp) { return &((struct qp *)qp)->batch; }

static void build(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode, struct request request)
{
    request.wr_id = qp->wr_id;
    request.opcode = opcode;
    request.flags = qp->wr_flags & ~IBV_SEND_INLINE;
    add_request(batch_of(qp), request);
}

#define BUILDER(name, opcode, parameters, ...)                                                     \
    static void name parameters { build(qp, opcode, (struct request){__VA_ARGS__}); }
#define TO_MEMORY struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address
#define AT_MEMORY .rkey = rkey, .remote_addr = address

BUILDER(wr_send, IBV_WR_SEND, (struct ibv_qp_ex *qp), 0)
BUILDER(wr_send_imm, IBV_WR_SEND_WITH_IMM, (struct ibv_qp_ex *qp, __be32 data), .imm_data = data)
BUILDER(wr_rdma_write, IBV_WR_RDMA_WRITE, (TO_MEMORY), AT_MEMORY)
BUILDER(wr_rdma_write_imm, IBV_WR_RDMA_WRITE_WITH_IMM, (TO_MEMORY, __be32 data), AT_MEMORY,
        .imm_data = data)
BUILDER(wr_rdma_read, IBV_WR_RDMA_READ, (TO_MEMORY), AT_MEMORY)
BUILDER(wr_atomic_fetch_add, IBV_WR_ATOMIC_FETCH_AND_ADD, (TO_MEMORY, uint64_t add), AT_MEMORY,
        .compare_add = add)
BUILDER(wr_atomic_cmp_swp, IBV_WR_ATOMIC_CMP_AND_SWP, (TO_MEMORY, uint64_t compare, uint64_t swap),
        AT_MEMORY, .compare_add = compare, .swap = swap)

static void wr_set_ud_addr(struct ibv_qp_ex *qp, struct ibv_ah *ah, uint32_t number, uint32_t qkey)
{
    struct request *request = newest(batch_of(qp));
    request->ah = ah;
    request->remote_qpn = number;
    request->remote_qkey = qkey;
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *data, size_t length)
{
    add_inline(batch_of(qp), data, length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count,
                                    const struct ibv_data_buf *list)
{
    for (size_t at = 0; at < count; at++)
        add_inline(batch_of(qp), list[at].addr, list[at].length);
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *list)
{
    add_sges(batch_of(qp), list, count);
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
    add_sges(batch_of(qp), &(struct ibv_sge){address, length, lkey}, 1);
}

static void wr_start(struct ibv_qp_ex *qp) { pthread_mutex_lock(&qp->qp_base.mutex); }

static void wr_abort(struct ibv_qp_ex *qp)
{
    batch_of(qp)->length = 0;
    pthread_mutex_unlock(&qp->qp_base.mutex);
}

static int wr_complete(struct ibv_qp_ex *qp)
{
    int error = post_sends("ibv_wr_complete", (struct qp *)qp, batch_of(qp), NULL);
    pthread_mutex_unlock(&qp->qp_base.mutex);
    return error;
}

void set_builder_calls(struct ibv_qp_ex *qp)
{
    qp->wr_start = wr_start;
    qp->wr_complete = wr_complete;
    qp->wr_abort = wr_abort;
    qp->wr_send = wr_send;
    qp->wr_send_imm = wr_send_imm;
    qp->wr_rdma_write = wr_rdma_write;
    qp->wr_rdma_write_imm = wr_rdma_write_imm;
    qp->wr_rdma_read = wr_rdma_read;
    qp->wr_atomic_fetch_add = wr_atomic_fetch_add;
    qp->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
    qp->wr_set_ud_addr = wr_set_ud_addr;
    qp->wr_set_inline_data = wr_set_inline_data;
    qp->wr_set_inline_data_list = wr_set_inline_data_list;
    qp->wr_set_sge = wr_set_sge;
    qp->wr_set_sge_list = wr_set_sge_list;
}

/* Completions. Time passes only while a program waits, so enough empty polls become a wait. */

static bool take(struct cq *cq, struct completion *completion)
{
    if (is_empty(cq))
        return false;
    *completion = cq->ring->entries[cq->ring->head++ % cq->plain.cqe];
    note_work();
    return true;
}

static void wait_if_idle(struct cq *cq)
{
    if (is_empty(cq) && --turn->empty_polls < 0)
        CALL_AS("idle");
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *list)
{
    struct completion completion;
    int count = 0;
    wait_if_idle((struct cq *)cq);
    while (count < most && take((struct cq *)cq, &completion))
        list[count++] = completion.wc;
    return count;
}

static int next_poll(struct ibv_cq_ex *extended)
{
    struct cq *cq = (struct cq *)extended;
    if (!take(cq, &cq->current))
        return ENOENT;
    extended->wr_id = cq->current.wc.wr_id;
    extended->status = cq->current.wc.status;
    return 0;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes)
{
    if (attributes && attributes->comp_mask)
        return EINVAL;
    wait_if_idle((struct cq *)cq);
    return next_poll(cq);
}

static void end_poll(struct ibv_cq_ex *cq) { (void)cq; }

#define READER(type, name, field)                                                                  \
    static type name(struct ibv_cq_ex *cq) { return ((struct cq *)cq)->current.field; }

READER(enum ibv_wc_opcode, read_opcode, wc.opcode)
READER(uint32_t, read_vendor_err, wc.vendor_err)
READER(uint32_t, read_byte_len, wc.byte_len)
READER(__be32, read_imm_data, wc.imm_data)
READER(uint32_t, read_qp_num, wc.qp_num)
READER(uint32_t, read_src_qp, wc.src_qp)
READER(unsigned, read_wc_flags, wc.wc_flags)
READER(uint32_t, read_slid, wc.slid)
READER(uint8_t, read_sl, wc.sl)
READER(uint8_t, read_dlid_path_bits, wc.dlid_path_bits)
READER(uint64_t, read_completion_ts, time)

void set_polling_calls(struct ibv_cq_ex *cq)
{
    cq->start_poll = start_poll;
    cq->next_poll = next_poll;
    cq->end_poll = end_poll;
    cq->read_opcode = read_opcode;
    cq->read_vendor_err = read_vendor_err;
    cq->read_byte_len = read_byte_len;
    cq->read_imm_data = read_imm_data;
    cq->read_qp_num = read_qp_num;
    cq->read_src_qp = read_src_qp;
    cq->read_wc_flags = read_wc_flags;
    cq->read_slid = read_slid;
    cq->read_sl = read_sl;
    cq->read_dlid_path_bits = read_dlid_path_bits;
    cq->read_completion_ts = read_completion_ts;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    return as_errno(CALL_AS("ibv_req_notify_cq", cq, solicited_only));
}

void set_work_calls(struct ibv_context_ops *ops)
{
    ops->post_send = post_send;
    ops->post_recv = post_recv;
    ops->post_srq_recv = post_srq_recv;
    ops->poll_cq = poll_cq;
    ops->req_notify_cq = req_notify_cq;
}
