/* libibverbs' objects. We allocate each one, and the emulator knows it by its address. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "objects.h"

#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#define MOST_DEVICES 64
#define MOST_CQES ((1 << 22) - 1)
#define PAGE_BYTES 4096

static void *allocate(size_t size)
{
    void *object = calloc(1, size);
    if (!object)
        abort();
    return object;
}

#define NEW(type, ...) ((type *)memcpy(allocate(sizeof(type)), &(type){__VA_ARGS__}, sizeof(type)))

static void *created(void *object, long result)
{
    if (result >= 0)
        return object;
    free(object);
    errno = -result;
    return NULL;
}

static int destroyed(void *object, long result)
{
    if (result >= 0)
        free(object);
    return as_errno(result);
}

/* Devices. */

static struct device {
    struct ibv_device public;
    void *provider[64]; /* mlx5dv_* and the like look here to see that it is not theirs */
} devices[MOST_DEVICES];

EXPORT struct ibv_device **ibv_get_device_list(int *count)
{
    long found = CALL();
    struct ibv_device **list = allocate((MOST_DEVICES + 1) * sizeof *list);
    int at = 0;
    for (; at < found && at < MOST_DEVICES; at++) {
        struct ibv_device *device = list[at] = &devices[at].public;
        device->node_type = IBV_NODE_CA;
        device->transport_type = IBV_TRANSPORT_IB;
        sprintf(device->name, "rdmalab%d", at);
        sprintf(device->dev_name, "uverbs%d", at);
        sprintf(device->dev_path, "/sys/class/infiniband_verbs/uverbs%d", at);
        sprintf(device->ibdev_path, "/sys/class/infiniband/rdmalab%d", at);
    }
    if (count)
        *count = at;
    return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list) { free(list); }
EXPORT const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

EXPORT int ibv_get_device_index(struct ibv_device *device)
{
    return (struct device *)device - devices;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
    __be64 guid = 0;
    CALL(ibv_get_device_index(device), &guid);
    return guid;
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes,
                      size_t size)
{
    return as_errno(CALL_AS("ibv_query_port", context, port, attributes, size));
}

EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port,
                          struct _compat_ibv_port_attr *attributes)
{
    return query_port(context, port, (void *)attributes, offsetof(struct ibv_port_attr, flags));
}

static int query_device_ex(struct ibv_context *context,
                           const struct ibv_query_device_ex_input *input,
                           struct ibv_device_attr_ex *attributes, size_t size)
{
    struct ibv_device_attr_ex whole = {
        .completion_timestamp_mask = UINT64_MAX, .hca_core_clock = 1000000, .phys_port_cnt_ex = 1};
    int error = input && input->comp_mask ? EINVAL : ibv_query_device(context, &whole.orig_attr);
    whole.device_cap_flags_ex = whole.orig_attr.device_cap_flags;
    memset(attributes, 0, size);
    memcpy(attributes, &whole, size < sizeof whole ? size : sizeof whole);
    return error;
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
    (void)context;
    values->comp_mask &= IBV_VALUES_MASK_RAW_CLOCK;
    values->raw_clock = (struct timespec){.tv_nsec = read_clock()};
    return 0;
}

/* Memory. */

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *pd = NEW(struct ibv_pd, .context = context);
    return created(pd, CALL(pd, context));
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd) { return destroyed(pd, CALL(pd)); }

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length,
                                       uint64_t iova, unsigned access)
{
    /* Like pinning, this fails on memory that is not mapped, or is read-only. */
    int touch = access & IBV_ACCESS_LOCAL_WRITE ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    size_t offset = (uintptr_t)address % PAGE_BYTES;
    bool is_pinned = length && !(access & IBV_ACCESS_ON_DEMAND);
    if (is_pinned && madvise((void *)((uintptr_t)address - offset), offset + length, touch))
        return created(NULL, -EFAULT);
    struct ibv_mr *mr =
        NEW(struct ibv_mr, .context = pd->context, .pd = pd, .addr = address, .length = length);
    long key = CALL_AS("ibv_reg_mr", mr, iova, access);
    mr->handle = mr->lkey = mr->rkey = key;
    return created(mr, key);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length,
                                      uint64_t iova, int access)
{
    return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr) { return destroyed(mr, CALL(mr)); }

/* Completion queues and events. The emulator writes events to pipes. */

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = NEW(struct ibv_comp_channel, .context = context);
    channel->fd = CALL(channel);
    return created(channel, channel->fd);
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    long result = CALL(channel);
    if (result >= 0)
        close(channel->fd);
    return destroyed(channel, result);
}

/* Hardware rounds the size up to one less than a power of two, and programs come to rely on it. */
static struct completion_ring *ring_for(int *entries)
{
    *entries = UINT32_MAX >> __builtin_clz(*entries);
    return allocate(sizeof(struct completion_ring) + *entries * sizeof(struct completion));
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
                                    struct ibv_comp_channel *channel, int vector)
{
    if (entries < 1 || entries > MOST_CQES || vector < 0 || vector >= context->num_comp_vectors)
        return created(NULL, -EINVAL);
    struct cq *cq = NEW(struct cq, .ring = ring_for(&entries));
    cq->plain = (struct ibv_cq){
        .context = context, .channel = channel, .cq_context = cq_context, .cqe = entries};
    set_polling_calls(&cq->extended);
    long result = CALL(cq, context, cq->ring, entries, channel);
    if (result < 0)
        free(cq->ring);
    return created(cq, result);
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init)
{
    if (init->wc_flags & ~(uint64_t)(IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP))
        return created(NULL, CALL_AS("ibv_create_cq_ex with these wc_flags"));
    return (void *)ibv_create_cq(context, init->cqe, init->cq_context, init->channel,
                                 init->comp_vector);
}

EXPORT int ibv_resize_cq(struct ibv_cq *plain, int entries)
{
    struct completion_ring *old = ((struct cq *)plain)->ring;
    if (entries < 1 || entries > MOST_CQES)
        return errno = EINVAL;
    /* The emulator moves the entries, since more may come before it gets the call. */
    struct completion_ring *ring = ring_for(&entries);
    int error = as_errno(CALL(plain, ring, entries));
    if (!error) {
        ((struct cq *)plain)->ring = ring;
        plain->cqe = entries;
    }
    free(error ? ring : old);
    return error;
}

EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
    long events = CALL(cq);
    if (events < 0)
        return as_errno(events);
    pthread_mutex_lock(&cq->mutex);
    while (cq->comp_events_completed < events) /* as libibverbs does, for ever if need be */
        pthread_cond_wait(&cq->cond, &cq->mutex);
    pthread_mutex_unlock(&cq->mutex);
    free(((struct cq *)cq)->ring);
    return destroyed(cq, 0);
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    if (read(channel->fd, cq, sizeof *cq) != sizeof *cq)
        return -1;
    *cq_context = (*cq)->cq_context;
    return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    pthread_mutex_lock(&cq->mutex);
    cq->comp_events_completed += count;
    pthread_cond_signal(&cq->cond);
    pthread_mutex_unlock(&cq->mutex);
}

EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    return read(context->async_fd, event, sizeof *event) == sizeof *event ? 0 : -1;
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event) { (void)event; }

/* Queues. */

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
    struct ibv_srq *srq =
        NEW(struct ibv_srq, .context = pd->context, .srq_context = init->srq_context, .pd = pd);
    return created(srq, CALL(srq, pd, &init->attr));
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
    (void)context;
    if (init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE && init->srq_type != IBV_SRQT_BASIC)
        return created(NULL, CALL_AS("a shared receive queue for XRC or tag matching"));
    return ibv_create_srq(init->pd, (struct ibv_srq_init_attr *)init);
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq) { return destroyed(srq, CALL(srq)); }

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
    struct qp *qp = NEW(struct qp, .usual.opcode = UINT32_MAX); /* nothing has been accepted yet */
    qp->extended.qp_base = (struct ibv_qp){
        .context = pd->context, .qp_context = init->qp_context, .pd = pd, .send_cq = init->send_cq,
        .recv_cq = init->recv_cq, .srq = init->srq, .qp_type = init->qp_type};
    set_builder_calls(&qp->extended);
    long number = CALL(qp, pd, init);
    qp->extended.qp_base.qp_num = number;
    return created(qp, number);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
    const uint64_t operations = (IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD << 1) - 1;
    uint32_t others = init->comp_mask & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
    (void)context;
    if (others & IBV_QP_INIT_ATTR_CREATE_FLAGS && !init->create_flags)
        others &= ~IBV_QP_INIT_ATTR_CREATE_FLAGS;
    if (others || !(init->comp_mask & IBV_QP_INIT_ATTR_PD))
        return created(NULL, CALL_AS("ibv_create_qp_ex with this comp_mask"));
    if (init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS && init->send_ops_flags & ~operations)
        return created(NULL, CALL_AS("ibv_create_qp_ex with these send_ops_flags"));
    return ibv_create_qp(init->pd, (struct ibv_qp_init_attr *)init);
}

EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return (struct ibv_qp_ex *)qp; }

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    int error = as_errno(CALL(qp, attributes, mask));
    if (!error && mask & IBV_QP_STATE)
        qp->state = attributes->qp_state;
    return error;
}

EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask,
                        struct ibv_qp_init_attr *init)
{
    int error = as_errno(CALL(qp, attributes, init));
    if (!error && mask & IBV_QP_STATE)
        qp->state = attributes->qp_state;
    return error;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
    long result = CALL(qp);
    if (result >= 0)
        free(((struct qp *)qp)->batch.bytes);
    return destroyed(qp, result);
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
    struct ibv_ah *ah = NEW(struct ibv_ah, .context = pd->context, .pd = pd);
    return created(ah, CALL(ah, pd, attributes));
}

EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
                                            struct ibv_grh *grh, uint8_t port)
{
    struct ibv_ah_attr attributes;
    if (ibv_init_ah_from_wc(pd->context, port, wc, grh, &attributes))
        return NULL;
    return ibv_create_ah(pd, &attributes);
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah) { return destroyed(ah, CALL(ah)); }

/* Contexts. verbs.h calls through these pointers, and fails in silence where one is null. */

#define LACKING(name)                                                                              \
    static void *lacking_##name(void) { return created(NULL, CALL_AS("ibv_" #name)); }
#define LACKING_CALLS(each)                                                                        \
    each(open_xrcd) each(alloc_dm) each(alloc_null_mr) each(alloc_parent_domain) each(alloc_td)    \
    each(create_counters) each(create_wq) each(create_rwq_ind_table) each(open_qp)
#define LACKING_WITH_ERRNO(name)                                                                   \
    static int lacking_##name(void) { return as_errno(CALL_AS("ibv_" #name)); }
#define LACKING_CALLS_WITH_ERRNO(each) each(modify_cq) each(advise_mr) each(modify_qp_rate_limit)
#define SET_LACKING(name) verbs->name = (void *)lacking_##name;

LACKING_CALLS(LACKING)
LACKING_CALLS_WITH_ERRNO(LACKING_WITH_ERRNO)
LACKING(alloc_mw)
LACKING(create_flow)

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct verbs_context *verbs =
        NEW(struct verbs_context, .sz = sizeof *verbs, .query_port = query_port,
            .query_device_ex = query_device_ex, .query_rt_values = query_rt_values,
            .create_cq_ex = create_cq_ex, .create_qp_ex = create_qp_ex,
            .create_srq_ex = create_srq_ex, .ibv_create_flow = (void *)lacking_create_flow);
    struct ibv_context *context = &verbs->context;
    LACKING_CALLS(SET_LACKING)
    LACKING_CALLS_WITH_ERRNO(SET_LACKING)
    *context = (struct ibv_context){.device = device, .cmd_fd = -1, .num_comp_vectors = 1,
                                    .ops.alloc_mw = (void *)lacking_alloc_mw,
                                    .abi_compat = __VERBS_ABI_IS_EXTENDED};
    set_work_calls(&context->ops);
    context->async_fd = CALL(context, ibv_get_device_index(device));
    return created(verbs, context->async_fd) ? context : NULL;
}

EXPORT int ibv_close_device(struct ibv_context *context)
{
    long result = CALL(context);
    if (result >= 0)
        close(context->async_fd);
    return destroyed(verbs_get_ctx(context), result) ? -1 : 0;
}
