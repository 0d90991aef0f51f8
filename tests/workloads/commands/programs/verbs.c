/* What the man pages of libibverbs promise, between two queue pairs of one device. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "check.h"

#define REMOTE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define TO_INIT (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define TO_RTR (IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RC_TO_RTR (TO_RTR | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RC_TO_RTS                                                                                  \
    (IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |         \
     IBV_QP_MAX_QP_RD_ATOMIC)

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_comp_channel *channel;
static struct ibv_cq *sent, *received;
static struct ibv_qp *a, *b;
static struct ibv_qp_attr usual, wanted;
static struct {
    unsigned char near[10000], far[10000];
} memory __attribute__((aligned(8)));

static struct ibv_sge sge(void *at, uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)at, length, mr->lkey};
}

static struct ibv_qp *make_qp(enum ibv_qp_type type, struct ibv_srq *srq)
{
    struct ibv_qp_init_attr_ex init = {
        .send_cq = sent, .recv_cq = received, .srq = srq, .cap = {8, 8, 3, 3, 64}, .qp_type = type,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND};
    struct ibv_qp *qp = ibv_create_qp_ex(context, &init);
    CHECK(qp);
    return qp;
}

static int move(struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
    wanted.qp_state = state;
    return ibv_modify_qp(qp, &wanted, mask);
}

static void join(struct ibv_qp *qp, struct ibv_qp *peer)
{
    int rc = qp->qp_type == IBV_QPT_RC, ud = qp->qp_type == IBV_QPT_UD;
    wanted.dest_qp_num = peer->qp_num;
    CHECK(!move(qp, IBV_QPS_INIT, TO_INIT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
    CHECK(!move(qp, IBV_QPS_RTR, rc ? RC_TO_RTR : ud ? IBV_QP_STATE : TO_RTR));
    CHECK(!move(qp, IBV_QPS_RTS, rc ? RC_TO_RTS : IBV_QP_STATE | IBV_QP_SQ_PSN));
}

/* With the attributes in `wanted`, which are then the usual ones again. */
static void pair(enum ibv_qp_type type, struct ibv_srq *srq)
{
    if (a)
        CHECK(!ibv_destroy_qp(a) && !ibv_destroy_qp(b) && !ibv_destroy_cq(sent) &&
              !ibv_destroy_cq(received));
    sent = ibv_create_cq(context, 15, NULL, NULL, 0);
    received = ibv_create_cq(context, 7, &received, channel, 0);
    a = make_qp(type, NULL), b = make_qp(type, srq);
    join(a, b), join(b, a);
    wanted = usual;
    for (size_t at = 0; at < sizeof memory.near; at++)
        memory.near[at] = at % 251, memory.far[at] = 0;
}

static struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *list, int flags)
{
    struct ibv_send_wr wr = {.wr_id = 7, .sg_list = list, .num_sge = 1, .opcode = opcode,
                             .send_flags = flags, .wr.rdma = {(uintptr_t)memory.far, mr->rkey}};
    wr.imm_data = htonl(0x01020304);
    return wr;
}

static int post(struct ibv_send_wr wr) { return ibv_post_send(a, &wr, &(struct ibv_send_wr *){0}); }

static int post_plain(enum ibv_wr_opcode opcode, uint32_t length, int flags)
{
    return post(request(opcode, (struct ibv_sge[]){sge(memory.near, length)}, flags));
}

static void expect(struct ibv_sge one)
{
    struct ibv_recv_wr wr = {.wr_id = 9, .sg_list = &one, .num_sge = 1}, *bad;
    CHECK(!(b->srq ? ibv_post_srq_recv(b->srq, &wr, &bad) : ibv_post_recv(b, &wr, &bad)));
}

static struct ibv_wc next(struct ibv_cq *cq)
{
    struct ibv_wc wc;
    while (!ibv_poll_cq(cq, 1, &wc))
        ;
    return wc;
}

static int is_quiet(struct ibv_cq *cq) { return usleep(100), !ibv_poll_cq(cq, 1, &(struct ibv_wc){0}); }

static struct ibv_async_event event(void)
{
    struct ibv_async_event found;
    CHECK(!ibv_get_async_event(context, &found));
    ibv_ack_async_event(&found);
    return found;
}

static void scatter_lists(void)
{
    pair(IBV_QPT_RC, NULL);
    struct ibv_sge from[] = {sge(memory.near + 5000, 3000), sge(NULL, 0), sge(memory.near, 2001)};
    struct ibv_sge to[] = {sge(memory.far + 9000, 7), sge(memory.far, 6000)};
    struct ibv_recv_wr receive = {.sg_list = to, .num_sge = 2}, *bad;
    CHECK(!ibv_post_recv(b, &receive, &bad));
    struct ibv_send_wr wr = request(IBV_WR_SEND_WITH_IMM, from, 0);
    wr.num_sge = 3;
    CHECK(!post(wr));
    struct ibv_wc wc = next(received);
    CHECK(!wc.status && wc.opcode == IBV_WC_RECV && wc.byte_len == 5001 && wc.qp_num == b->qp_num);
    CHECK(wc.wc_flags == IBV_WC_WITH_IMM && ntohl(wc.imm_data) == 0x01020304);
    CHECK(!memcmp(memory.far + 9000, memory.near + 5000, 7));
    CHECK(!memcmp(memory.far, memory.near + 5007, 2993));
    CHECK(!memcmp(memory.far + 2993, memory.near, 2001) && !memory.far[4994]);
    CHECK(is_quiet(sent));
    wr.num_sge = 4;
    wr.sg_list = (struct ibv_sge[4]){0};
    CHECK(post(wr) == EINVAL);
}

static void inline_data(void)
{
    pair(IBV_QPT_UC, NULL);
    char text[100] = "copied at once";
    struct ibv_sge unregistered = {(uintptr_t)text, 15, 0};
    expect(sge(NULL, 0));
    CHECK(!post(request(IBV_WR_RDMA_WRITE_WITH_IMM, &unregistered, IBV_SEND_INLINE)));
    text[0] = 0;
    struct ibv_wc wc = next(received);
    CHECK(wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM && wc.byte_len == 15);
    CHECK(!strcmp((char *)memory.far, "copied at once"));
    unregistered.length = 65;
    CHECK(post(request(IBV_WR_SEND, &unregistered, IBV_SEND_INLINE)) == EINVAL);
    CHECK(post_plain(IBV_WR_RDMA_READ, 8, 0) == EINVAL);
}

static void atomics(void)
{
    pair(IBV_QPT_RC, NULL);
    uint64_t *found = (uint64_t *)memory.near, *word = (uint64_t *)memory.far;
    struct ibv_sge result = sge(found, 8);
    struct ibv_send_wr wr = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &result, IBV_SEND_SIGNALED);
    wr.wr.atomic.rkey = mr->rkey, wr.wr.atomic.compare_add = 5, *word = 100;
    CHECK(!post(wr) && !post(wr)); /* the second comes before the first has reached memory */
    CHECK(next(sent).opcode == IBV_WC_FETCH_ADD && !next(sent).status);
    CHECK(*found == 105 && *word == 110);
    wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, wr.wr.atomic.compare_add = 110, wr.wr.atomic.swap = 1;
    CHECK(!post(wr) && next(sent).opcode == IBV_WC_COMP_SWAP && *found == 110 && *word == 1);
}

static void fence(void)
{
    for (int flag = 0; flag <= IBV_SEND_FENCE; flag += IBV_SEND_FENCE) {
        pair(IBV_QPT_RC, NULL);
        memory.far[0] = 77;
        expect(sge(memory.far + 100, 1));
        CHECK(!post_plain(IBV_WR_RDMA_READ, 1, 0) && !post_plain(IBV_WR_SEND, 1, flag));
        CHECK(!next(received).status && memory.far[100] == (flag ? 77 : 0));
    }
}

static void full_send_queue(void)
{
    pair(IBV_QPT_RC, NULL);
    for (int count = 1; count <= 8; count++)
        CHECK(!post_plain(IBV_WR_RDMA_WRITE, 8, count == 3 ? IBV_SEND_SIGNALED : 0));
    usleep(100);
    CHECK(post_plain(IBV_WR_RDMA_WRITE, 8, 0) == ENOMEM);
    next(sent);
    struct ibv_sge one = sge(memory.near, 8);
    struct ibv_send_wr list[4], *bad;
    for (int at = 0; at < 4; at++)
        list[at] = request(IBV_WR_RDMA_WRITE, &one, 0), list[at].next = at < 3 ? list + at + 1 : 0;
    CHECK(ibv_post_send(a, list, &bad) == ENOMEM && bad == list + 3);
}

/* The library takes most of these without a call, and must refuse the same ones. */
static void stream_of_sends(void)
{
    pair(IBV_QPT_UC, NULL);
    for (int round = 0; round < 20; round++) {
        for (int count = 0; count < 8; count++) {
            struct ibv_sge byte = sge(memory.near + round + count, 1);
            int flags = IBV_SEND_INLINE | (count % 4 == 3 ? IBV_SEND_SIGNALED : 0);
            struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &byte, flags);
            wr.wr_id = count, wr.wr.rdma.remote_addr += round;
            CHECK(!post(wr));
            for (int64_t until = now_ns() + 7 * round; now_ns() < until;)
                ;
        }
        CHECK(post_plain(IBV_WR_RDMA_WRITE, 1, IBV_SEND_INLINE) == ENOMEM);
        usleep(100);
        CHECK(post_plain(IBV_WR_RDMA_WRITE, 1, IBV_SEND_INLINE) == ENOMEM);
        CHECK(next(sent).wr_id == 3 && next(sent).wr_id == 7 && memory.far[round] == round + 7);
    }
    CHECK(!post_plain(IBV_WR_RDMA_WRITE, 16, 0) && post_plain(IBV_WR_RDMA_READ, 16, 0) == EINVAL);
    if (!fork())
        _exit(post_plain(IBV_WR_RDMA_WRITE, 16, 0));
    int status;
    CHECK(wait(&status) > 0 && WEXITSTATUS(status) == EINVAL);
    CHECK(!post_plain(IBV_WR_RDMA_WRITE, 16, 0) && !move(a, IBV_QPS_RESET, IBV_QP_STATE));
    CHECK(post_plain(IBV_WR_RDMA_WRITE, 16, 0) == EINVAL);
}

static void *sleep_long(void *unused) { return sleep(10), unused; }

static void stream_beside_a_thread(void)
{
    CHECK(!pthread_create(&(pthread_t){0}, NULL, sleep_long, NULL));
    stream_of_sends();
}

static void crash_after_sends(void)
{
    pair(IBV_QPT_RC, NULL);
    for (int count = 0; count < 4; count++)
        CHECK(now_ns() && !post_plain(IBV_WR_RDMA_WRITE, 8, 0));
    __builtin_trap();
}

static void solicited_events(void)
{
    struct ibv_cq *cq;
    void *own;
    pair(IBV_QPT_RC, NULL);
    expect(sge(memory.far, 8)), expect(sge(memory.far, 8));
    CHECK(!ibv_req_notify_cq(received, 1) && !post_plain(IBV_WR_SEND, 8, 0));
    CHECK(!poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1, 1));
    CHECK(!post_plain(IBV_WR_SEND, 8, IBV_SEND_SOLICITED));
    CHECK(!ibv_get_cq_event(channel, &cq, &own) && cq == received && own == &received);
    ibv_ack_cq_events(cq, 1);
    CHECK(!ibv_resize_cq(cq, 100) && cq->cqe >= 100);
    CHECK(ibv_poll_cq(cq, 3, (struct ibv_wc[3]){0}) == 2);
    CHECK(ibv_destroy_comp_channel(channel) == EBUSY && ibv_destroy_cq(cq) == EBUSY);
    CHECK(ibv_dealloc_pd(pd) == EBUSY);
}

static void shared_receives(void)
{
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
    pair(IBV_QPT_RC, srq);
    for (int at = 0; at < 3; at++)
        expect(sge(memory.far + 8 * at, 8));
    CHECK(!ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
    CHECK(!post_plain(IBV_WR_SEND, 8, 0) && !next(received).status);
    CHECK(!poll(&(struct pollfd){context->async_fd, POLLIN, 0}, 1, 0));
    CHECK(!post_plain(IBV_WR_SEND, 8, 0) && !next(received).status && memory.far[15] == 7);
    struct ibv_async_event found = event();
    CHECK(found.event_type == IBV_EVENT_SRQ_LIMIT_REACHED && found.element.srq == srq);
    CHECK(!move(b, IBV_QPS_ERR, IBV_QP_STATE));
    CHECK(event().event_type == IBV_EVENT_QP_LAST_WQE_REACHED && is_quiet(received));
    CHECK(ibv_destroy_srq(srq) == EBUSY);
}

static void local_errors(void)
{
    pair(IBV_QPT_RC, NULL);
    struct ibv_sge outside = sge(memory.far + 9999, 2);
    CHECK(!post_plain(IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED));
    CHECK(!post(request(IBV_WR_RDMA_WRITE, &outside, 0)) && !post_plain(IBV_WR_RDMA_WRITE, 8, 0));
    CHECK(next(sent).status == IBV_WC_SUCCESS && next(sent).status == IBV_WC_LOC_PROT_ERR);
    CHECK(next(sent).status == IBV_WC_WR_FLUSH_ERR);
    struct ibv_qp_attr attributes;
    CHECK(!ibv_query_qp(a, &attributes, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
    CHECK(attributes.qp_state == IBV_QPS_ERR && attributes.timeout == usual.timeout);

    pair(IBV_QPT_RC, NULL);
    expect(outside);
    CHECK(!post_plain(IBV_WR_SEND, 1, 0) && next(received).status == IBV_WC_LOC_PROT_ERR);
    CHECK(next(sent).status == IBV_WC_REM_OP_ERR);

    pair(IBV_QPT_RC, NULL);
    expect(sge(memory.far, 7));
    CHECK(!post_plain(IBV_WR_SEND, 8, 0) && next(received).status == IBV_WC_LOC_LEN_ERR);
    CHECK(next(sent).status == IBV_WC_REM_INV_REQ_ERR && event().event_type == IBV_EVENT_QP_REQ_ERR);

    CHECK(!ibv_reg_mr(pd, &memory, 8, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
    CHECK(!ibv_reg_mr(pd, (void *)4096, 8, 0) && errno == EFAULT);
    CHECK(!ibv_reg_mr(pd, "constant", 8, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
}

static struct ibv_mr *brief(void *at, struct ibv_sge *one)
{
    struct ibv_mr *made = ibv_reg_mr(pd, at, 8, IBV_ACCESS_LOCAL_WRITE);
    *one = (struct ibv_sge){(uintptr_t)at, 8, made->lkey};
    return made;
}

static void deregistered_too_soon(void)
{
    struct ibv_sge one;
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
    for (int is_shared = 1; is_shared >= 0; is_shared--) {
        pair(IBV_QPT_RC, is_shared ? srq : NULL);
        struct ibv_mr *gone = brief(memory.far + 8, &one);
        expect(sge(memory.far, 8)), expect(one);
        CHECK(!ibv_dereg_mr(gone) && !post_plain(IBV_WR_SEND, 8, 0) && !next(received).status);
        CHECK(!post_plain(IBV_WR_SEND, 8, 0) && next(received).status == IBV_WC_LOC_PROT_ERR);
        CHECK(next(sent).status == IBV_WC_REM_OP_ERR && !memory.far[15]);
    }

    pair(IBV_QPT_RC, NULL); /* A short message gets away during the call. */
    struct ibv_mr *gone = brief(memory.near, &one);
    CHECK(!post(request(IBV_WR_RDMA_WRITE, &one, IBV_SEND_SIGNALED)) && !ibv_dereg_mr(gone));
    CHECK(!next(sent).status && memory.far[7] == 7);

    gone = brief(memory.near, &one); /* These wait for receives. */
    CHECK(!post_plain(IBV_WR_SEND, 8, IBV_SEND_SIGNALED) && !post(request(IBV_WR_SEND, &one, 0)));
    CHECK(!post_plain(IBV_WR_SEND, 8, 0) && !ibv_dereg_mr(gone));
    expect(sge(memory.far, 8));
    CHECK(!next(sent).status && next(sent).status == IBV_WC_LOC_PROT_ERR);
    CHECK(next(sent).status == IBV_WC_WR_FLUSH_ERR);
}

static void remote_errors(void)
{
    wanted.qp_access_flags = IBV_ACCESS_REMOTE_READ;
    pair(IBV_QPT_RC, NULL);
    CHECK(!post_plain(IBV_WR_RDMA_WRITE, 8, 0) && next(sent).status == IBV_WC_REM_ACCESS_ERR);
    struct ibv_async_event found = event();
    CHECK(found.event_type == IBV_EVENT_QP_ACCESS_ERR && found.element.qp == b && !memory.far[1]);

    wanted.rnr_retry = 2, wanted.min_rnr_timer = 14; /* 1.28 ms */
    pair(IBV_QPT_RC, NULL);
    int64_t start = now_ns();
    CHECK(!post_plain(IBV_WR_SEND, 8, 0) && next(sent).status == IBV_WC_RNR_RETRY_EXC_ERR);
    CHECK((now_ns() - start) / 100000 == 2 * 1280000 / 100000);
}

/* The peer has room for `depth`, and holds each until it has answered. */
static void reads_at_once(int depth, int count)
{
    wanted.max_dest_rd_atomic = depth;
    pair(IBV_QPT_RC, NULL);
    for (int at = 0; at < count; at++)
        CHECK(!post_plain(IBV_WR_RDMA_READ, 8, IBV_SEND_SIGNALED));
    for (int at = 0; at < count; at++)
        CHECK(next(sent).status == (at < depth    ? IBV_WC_SUCCESS
                                    : at == depth ? IBV_WC_REM_INV_REQ_ERR
                                                  : IBV_WC_WR_FLUSH_ERR));
    CHECK(count <= depth || event().event_type == IBV_EVENT_QP_REQ_ERR);
}

static void two_reads(void) { reads_at_once(2, 2); }
static void too_many_reads(void) { reads_at_once(2, 4), reads_at_once(0, 1); }

/* They arrive while it sleeps, and so are stored together. */
static void overlapping_writes(void)
{
    static const struct { int from, to, length; } writes[] = {
        {10, 0, 8}, {20, 4, 8}, {30, 0, 8}, {40, 100, 8}, {50, 100, 2}};
    pair(IBV_QPT_RC, NULL);
    for (size_t at = 0; at < sizeof writes / sizeof *writes; at++) {
        struct ibv_sge one = sge(memory.near + writes[at].from, writes[at].length);
        struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &one, 0);
        wr.wr.rdma.remote_addr += writes[at].to;
        CHECK(!post(wr));
    }
    CHECK(is_quiet(sent) && memory.far[7] == 37 && memory.far[8] == 24);
    CHECK(memory.far[101] == 51 && memory.far[102] == 42);
}

/* The SEND arrives while the WRITE is still on its way to memory. */
static void send_over_write(void)
{
    pair(IBV_QPT_RC, NULL);
    expect(sge(memory.far + 4, 8));
    CHECK(!post_plain(IBV_WR_RDMA_WRITE, 16, 0) && !post_plain(IBV_WR_SEND, 8, 0));
    CHECK(!next(received).status && is_quiet(sent));
    CHECK(!memcmp(memory.far + 4, memory.near, 8) && memory.far[3] == 3 && memory.far[12] == 12);
}

/* Of the same device, with a pair of queue pairs, and with `at` registered. */
static void open_again(void *at, size_t length)
{
    context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    pd = ibv_alloc_pd(context);
    mr = ibv_reg_mr(pd, at, length, IBV_ACCESS_LOCAL_WRITE | REMOTE);
    channel = ibv_create_comp_channel(context);
    a = NULL;
    pair(IBV_QPT_RC, NULL);
}

static struct ibv_send_wr add_one(uint64_t *word, struct ibv_sge *result)
{
    struct ibv_send_wr wr = request(IBV_WR_ATOMIC_FETCH_AND_ADD, result, 0);
    wr.wr.atomic.remote_addr = (uintptr_t)word, wr.wr.atomic.rkey = mr->rkey;
    wr.wr.atomic.compare_add = 1;
    return wr;
}

static void two_contexts(void)
{
    uint64_t *word = (uint64_t *)memory.far;
    pair(IBV_QPT_RC, NULL);
    struct ibv_qp *first = a;
    struct ibv_sge result = sge(memory.near, 8);
    struct ibv_send_wr wr = add_one(word, &result), *bad;
    open_again(&memory, sizeof memory);
    CHECK(!ibv_post_send(first, &wr, &bad));
    CHECK(!post(add_one(word, (struct ibv_sge[]){sge(memory.near + 8, 8)})));
    CHECK(is_quiet(sent) && *word == 2);
}

/* The child's atomic comes a round trip after the parent's WRITE, and both sleep meanwhile. */
static void shared_memory(void)
{
    uint64_t *words = mmap(NULL, 24, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    words[1] = 5;
    int is_child = !fork();
    open_again(words, 24);
    struct ibv_sge own = sge(words + 1 + is_child, 8);
    struct ibv_send_wr first = request(is_child ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, &own, 0);
    struct ibv_send_wr second = add_one(words, &own);
    first.wr.rdma.remote_addr = (uintptr_t)words, second.send_flags = IBV_SEND_FENCE;
    CHECK(!post(first) && (!is_child || !post(second)) && is_quiet(sent));
    if (is_child)
        exit(0);
    CHECK(wait(NULL) > 0 && words[0] == 6);
}

static void reset_and_reuse(void)
{
    pair(IBV_QPT_RC, NULL);
    expect(sge(memory.far, 8));
    CHECK(!move(a, IBV_QPS_RESET, IBV_QP_STATE) && !move(b, IBV_QPS_RESET, IBV_QP_STATE));
    CHECK(post_plain(IBV_WR_SEND, 8, 0) == EINVAL && is_quiet(received));
    join(a, b), join(b, a);
    expect(sge(memory.far + 8, 8));
    CHECK(!post_plain(IBV_WR_SEND, 8, 0) && !next(received).status);
    CHECK(!memory.far[7] && memory.far[15] == 7);
}

static void wrong_attributes(void)
{
    pair(IBV_QPT_RC, NULL);
    CHECK(!move(a, IBV_QPS_RESET, IBV_QP_STATE) && move(a, IBV_QPS_RTR, RC_TO_RTR) == EINVAL);
    CHECK(move(a, IBV_QPS_INIT, TO_INIT) == EINVAL);
    CHECK(move(a, IBV_QPS_INIT, TO_INIT | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY) == EINVAL);
#define REFUSED(field, value, state, mask)                                                         \
    wanted.field = value;                                                                          \
    CHECK(move(a, state, mask) == EINVAL);                                                         \
    wanted = usual
    REFUSED(port_num, 2, IBV_QPS_INIT, TO_INIT | IBV_QP_ACCESS_FLAGS);
    REFUSED(pkey_index, 1, IBV_QPS_INIT, TO_INIT | IBV_QP_ACCESS_FLAGS);
    CHECK(!move(a, IBV_QPS_INIT, TO_INIT | IBV_QP_ACCESS_FLAGS));
    REFUSED(path_mtu, 6, IBV_QPS_RTR, RC_TO_RTR);
    REFUSED(max_dest_rd_atomic, 17, IBV_QPS_RTR, RC_TO_RTR);
    wanted.ah_attr.is_global = 1;
    REFUSED(ah_attr.grh.sgid_index, 4, IBV_QPS_RTR, RC_TO_RTR);
    if (usual.ah_attr.is_global) {
        REFUSED(ah_attr.is_global, 0, IBV_QPS_RTR, RC_TO_RTR);
        REFUSED(ah_attr.grh.sgid_index, 0, IBV_QPS_RTR, RC_TO_RTR); /* IPv6 to IPv4 */
    }
    CHECK(!move(a, IBV_QPS_RTR, RC_TO_RTR) && post_plain(IBV_WR_SEND, 8, 0) == EINVAL);
    REFUSED(timeout, 32, IBV_QPS_RTS, RC_TO_RTS);
}

static void datagrams(void)
{
    pair(IBV_QPT_UD, NULL);
    struct ibv_sge one = sge(memory.near, 100);
    struct ibv_send_wr wr = request(IBV_WR_SEND, &one, 0);
    wr.wr.ud.ah = ibv_create_ah(pd, &usual.ah_attr);
    wr.wr.ud.remote_qpn = b->qp_num, wr.wr.ud.remote_qkey = usual.qkey + 1;
    expect(sge(memory.far, 140)), expect(sge(memory.far, 139));
    CHECK(!post(wr) && is_quiet(received));
    wr.wr.ud.remote_qkey--;
    CHECK(!post(wr));
    struct ibv_wc wc = next(received);
    CHECK(wc.byte_len == 140 && wc.src_qp == a->qp_num && !memcmp(memory.far + 40, memory.near, 100));
    CHECK(!!(wc.wc_flags & IBV_WC_GRH) == usual.ah_attr.is_global);
    CHECK((wr.wr.ud.ah = ibv_create_ah_from_wc(pd, &wc, (struct ibv_grh *)memory.far, 1)));
    CHECK(!post(wr) && next(received).status == IBV_WC_LOC_LEN_ERR);
    one.length = 4097;
    CHECK(!post(wr) && next(sent).status == IBV_WC_LOC_LEN_ERR);
}

static void overrun(void)
{
    pair(IBV_QPT_RC, NULL);
    for (int count = 0; count <= received->cqe; count++)
        expect(sge(memory.far, 8)), CHECK(!post_plain(IBV_WR_SEND, 8, 0));
    struct ibv_async_event found = event();
    CHECK(found.event_type == IBV_EVENT_CQ_ERR && found.element.cq == received);
    CHECK(event().event_type == IBV_EVENT_QP_FATAL);
}

static void extended_calls(void)
{
    pair(IBV_QPT_RC, NULL);
    struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){
        .cqe = 4, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP});
    struct ibv_cq *plain = sent;
    sent = ibv_cq_ex_to_cq(cq);
    struct ibv_qp *c = make_qp(IBV_QPT_RC, NULL), *d = make_qp(IBV_QPT_RC, NULL);
    sent = plain;
    join(c, d), join(d, c);
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(c);
    ibv_wr_start(qp);
    ibv_wr_rdma_write(qp, mr->rkey, (uintptr_t)memory.far + 50);
    ibv_wr_set_inline_data(qp, "no", 2);
    ibv_wr_abort(qp);
    ibv_wr_start(qp);
    ibv_wr_rdma_write(qp, mr->rkey, (uintptr_t)memory.far);
    ibv_wr_set_inline_data_list(qp, 2, (struct ibv_data_buf[]){{"abc", 3}, {"de", 3}});
    qp->wr_id = 42, qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_read(qp, mr->rkey, (uintptr_t)memory.far);
    ibv_wr_set_sge(qp, mr->lkey, (uintptr_t)memory.near, 6);
    CHECK(!ibv_wr_complete(qp));
    while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == ENOENT)
        ;
    CHECK(cq->wr_id == 42 && !cq->status && ibv_wc_read_opcode(cq) == IBV_WC_RDMA_READ);
    CHECK(ibv_wc_read_byte_len(cq) == 6 && now_ns() - ibv_wc_read_completion_ts(cq) < 10);
    CHECK(ibv_next_poll(cq) == ENOENT);
    ibv_end_poll(cq);
    CHECK(!strcmp((char *)memory.near, "abcde") && !memory.far[50]);
    CHECK(!ibv_destroy_qp(c) && !ibv_destroy_qp(d));
}

/* A loop that watches memory sees a WRITE when a receive would have completed. */
static void watched_memory(void)
{
    pair(IBV_QPT_RC, NULL);
    expect(sge(memory.far + 8, 8));
    int64_t start = now_ns();
    CHECK(!post_plain(IBV_WR_SEND, 8, 0) && !next(received).status);
    int64_t middle = now_ns();
    CHECK(!post_plain(IBV_WR_RDMA_WRITE, 8, 0));
    while (!((volatile unsigned char *)memory.far)[7])
        ;
    CHECK(llabs((now_ns() - middle) - (middle - start)) < 10);
}

static int64_t watch_with_a_clock(int at)
{
    int64_t start = now_ns();
    while (!((volatile unsigned char *)memory.far)[at])
        now_ns();
    return now_ns() - start;
}

/* A long loop on the clock lets the fabric fall behind, until the next send. */
static void send_after_busy_waiting(void)
{
    pair(IBV_QPT_RC, NULL);
    CHECK(!post_plain(IBV_WR_RDMA_WRITE, 8, 0));
    int64_t at_once = watch_with_a_clock(7);
    for (int64_t wait = 100000; wait < 10000000; wait *= 3) {
        memory.far[7] = 0;
        for (int64_t until = now_ns() + wait; now_ns() < until;)
            ;
        CHECK(!post_plain(IBV_WR_RDMA_WRITE, 8, 0) && llabs(watch_with_a_clock(7) - at_once) < 500);
    }
}

static void *write_later(void *unused)
{
    return usleep(5000), post_plain(IBV_WR_RDMA_WRITE, 8, 0), unused;
}

static void long_watch_with_a_clock(void)
{
    pair(IBV_QPT_RC, NULL);
    CHECK(!pthread_create(&(pthread_t){0}, NULL, write_later, NULL));
    CHECK(watch_with_a_clock(7) < 5020000 / 16 * 17);
}

/* The link is down from 1 ms until 2. Each timeout is 4.096 us times a power of two. */
static void sends_while_the_link_is_down(void)
{
    wanted.timeout = 3;
    pair(IBV_QPT_RC, NULL);
    CHECK(event().event_type == IBV_EVENT_PORT_ERR);
    int64_t start = now_ns();
    CHECK(!post_plain(IBV_WR_RDMA_WRITE, 8, 0) && next(sent).status == IBV_WC_RETRY_EXC_ERR);
    CHECK(llabs(now_ns() - start - 8 * (4096 << 3)) < 5000);
    wanted.timeout = 7;
    pair(IBV_QPT_RC, NULL);
    CHECK(!post_plain(IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED) && !next(sent).status);
    CHECK(memory.far[7] == 7 && event().event_type == IBV_EVENT_PORT_ACTIVE);
}

/* As NCCL does. */
static void loaded_by_hand(void)
{
    void *library = dlopen("libibverbs.so.1", RTLD_NOW);
    void *(*by_version)(int *) = dlvsym(library, "ibv_get_device_list", "IBVERBS_1.1");
    void *(*by_name)(int *) = dlsym(library, "ibv_get_device_list");
    int one = 0, other = 0;
    CHECK(by_version(&one) && by_name(&other) && one == 1 && other == 1);
}

static void multicast(void)
{
    pair(IBV_QPT_UD, NULL);
    CHECK(!ibv_attach_mcast(a, &(union ibv_gid){0}, 0));
}

static void unarmed(void) { ibv_get_cq_event(channel, &sent, &(void *){0}); }

static void port_events(void)
{
    struct ibv_port_attr port;
    CHECK(event().event_type == IBV_EVENT_PORT_ERR);
    CHECK(!ibv_query_port(context, 1, &port) && port.state == IBV_PORT_DOWN);
    CHECK(event().event_type == IBV_EVENT_PORT_ACTIVE);
}

int main(int argc, char **argv)
{
    struct ibv_port_attr port;
    context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    pd = ibv_alloc_pd(context);
    mr = ibv_reg_mr(pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | REMOTE);
    channel = ibv_create_comp_channel(context);
    CHECK(!ibv_query_port(context, 1, &port));
    usual = (struct ibv_qp_attr){
        .path_mtu = IBV_MTU_1024, .qkey = 5, .rq_psn = 0xfffffe, .sq_psn = 0xfffffe,
        .qp_access_flags = REMOTE, .max_rd_atomic = 4, .max_dest_rd_atomic = 4, .port_num = 1,
        .min_rnr_timer = 1, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7,
        .ah_attr = {.dlid = port.lid, .port_num = 1}};
    if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
        usual.ah_attr.is_global = 1, usual.ah_attr.grh.sgid_index = 3;
        CHECK(!ibv_query_gid(context, 1, 3, &usual.ah_attr.grh.dgid));
    }
    wanted = usual;
    CASE(scatter_lists, 1);
    CASE(inline_data, 1);
    CASE(atomics, 1);
    CASE(fence, 1);
    CASE(full_send_queue, 1);
    CASE(stream_of_sends, 1);
    CASE(solicited_events, 1);
    CASE(shared_receives, 1);
    CASE(local_errors, 1);
    CASE(deregistered_too_soon, 1);
    CASE(remote_errors, 1);
    CASE(reset_and_reuse, 1);
    CASE(wrong_attributes, 1);
    CASE(datagrams, 1);
    CASE(overrun, 1);
    CASE(extended_calls, 1);
    CASE(watched_memory, 1);
    CASE(send_after_busy_waiting, 1);
    CASE(loaded_by_hand, 1);
    CASE(overlapping_writes, 1);
    CASE(send_over_write, 1);
    CASE(two_reads, 1);
    CASE(two_contexts, 1);
    CASE(shared_memory, 0);
    CASE(too_many_reads, 0);
    CASE(stream_beside_a_thread, 0);
    CASE(crash_after_sends, 0);
    CASE(long_watch_with_a_clock, 0);
    CASE(sends_while_the_link_is_down, 0);
    CASE(multicast, 0);
    CASE(unarmed, 0);
    CASE(port_events, 0);
}
