/* The other exports of libibverbs and librdmacm, and PMI-1 for MPI's ranks. None takes a floating
 * point argument or more than six, so one signature serves them all. */
#include <stddef.h>

#include "rdmalab.h"

#define DEFINE(name, result)                                                                       \
    EXPORT long name(long a, long b, long c, long d, long e, long f)                               \
    {                                                                                              \
        (void)a, (void)b, (void)c, (void)d, (void)e, (void)f;                                      \
        return result;                                                                             \
    }

/* These go to the emulator as they are. It says "not supported" of those that it lacks. They are
 * sorted by how they report a failure. */
#define ERRNO(name) DEFINE(name, as_errno(CALL(a, b, c, d, e)))
#define MINUS_ONE(name) DEFINE(name, as_minus_one(CALL(a, b, c, d, e)))
#define POINTER(name) DEFINE(name, (as_errno(CALL(a, b, c, d, e)), 0))
#define AS_IT_IS(name) DEFINE(name, CALL(a, b, c, d, e))

ERRNO(ibv_query_device) ERRNO(ibv_modify_srq) ERRNO(ibv_query_srq) ERRNO(_ibv_query_gid_ex)
MINUS_ONE(ibv_query_gid) MINUS_ONE(ibv_query_gid_type) MINUS_ONE(ibv_query_pkey)
MINUS_ONE(ibv_get_pkey_index) MINUS_ONE(ibv_init_ah_from_wc) AS_IT_IS(_ibv_query_gid_table)

ERRNO(ibv_attach_mcast) ERRNO(ibv_detach_mcast) ERRNO(ibv_resolve_eth_l2_from_gid)
ERRNO(ibv_query_port_speed) ERRNO(ibv_dealloc_dmah) ERRNO(ibv_destroy_comp_cntr)
ERRNO(ibv_inc_comp_cntr) ERRNO(ibv_inc_err_comp_cntr) ERRNO(ibv_qp_attach_comp_cntr)
ERRNO(ibv_read_comp_cntr) ERRNO(ibv_read_err_comp_cntr) ERRNO(ibv_set_comp_cntr)
ERRNO(ibv_set_err_comp_cntr) MINUS_ONE(ibv_rereg_mr) MINUS_ONE(ibv_dm_export_dmabuf_fd)
MINUS_ONE(ibv_export_buf_dmabuf_fd) POINTER(ibv_import_device) POINTER(ibv_import_pd)
POINTER(ibv_import_mr) POINTER(ibv_import_dm) POINTER(ibv_unimport_pd) POINTER(ibv_unimport_mr)
POINTER(ibv_unimport_dm) POINTER(ibv_reg_dmabuf_mr) POINTER(ibv_reg_mr_ex) POINTER(ibv_alloc_dmah)
POINTER(ibv_create_comp_cntr) POINTER(ibv_register_driver)
MINUS_ONE(rdma_join_multicast) MINUS_ONE(rdma_join_multicast_ex)

#define PMI(name) DEFINE(name, CALL(a, b, c, d, e) < 0 ? -1 : 0)

PMI(PMI_Init) PMI(PMI_Initialized) PMI(PMI_Finalize) PMI(PMI_Abort) PMI(PMI_Barrier)
PMI(PMI_Get_rank) PMI(PMI_Get_size) PMI(PMI_Get_universe_size) PMI(PMI_Get_appnum)
PMI(PMI_Get_clique_size) PMI(PMI_Get_clique_ranks) PMI(PMI_KVS_Get_my_name) PMI(PMI_KVS_Put)
PMI(PMI_KVS_Commit) PMI(PMI_KVS_Get) PMI(PMI_KVS_Get_name_length_max)
PMI(PMI_KVS_Get_key_length_max) PMI(PMI_KVS_Get_value_length_max)

/* Questions that programs ask of any device. "No" is an ordinary answer. */
DEFINE(ibv_query_ece, errno = EOPNOTSUPP) DEFINE(ibv_set_ece, errno = EOPNOTSUPP)
DEFINE(_ibv_query_comp_cntr_caps, errno = EOPNOTSUPP) DEFINE(ibv_query_qp_data_in_order, 1)

/* No page is pinned, so fork needs no care. */
#define FORK_UNNEEDED 2
DEFINE(ibv_fork_init, 0) DEFINE(ibv_is_fork_initialized, FORK_UNNEEDED)
DEFINE(ibv_dofork_range, 0) DEFINE(ibv_dontfork_range, 0)

/* rdma-core 65 allocates through the provider. To us it is ordinary memory. */
void *aligned_alloc(size_t alignment, size_t size);
void free(void *memory);
long ibv_reg_mr(long pd, long address, long length, long access);
DEFINE(ibv_alloc_buf, (long)(*(void **)c = aligned_alloc(4096, (b + 4095) & -4096)))
DEFINE(ibv_free_buf, (free((void *)a), 0)) DEFINE(ibv_reg_buf_mr, ibv_reg_mr(a, c, d, e))

/* These touch no device, or only through us, so the system's own libraries serve. */
typedef long function(long, long, long, long, long, long);

static function *find(const char *library, const char *name)
{
    void *handle = REAL(dlopen)(library, RTLD_LAZY);
    return handle ? dlsym(handle, name) : NULL;
}

#define FROM(library, name)                                                                        \
    static function *system_##name;                                                                \
    DEFINE(name, system_##name || (system_##name = find(library, #name))                           \
                     ? system_##name(a, b, c, d, e, f)                                             \
                     : as_minus_one(CALL_AS(#name " without " library)))
#define VERBS(name) FROM("libibverbs.so.1", name)
#define CM(name) FROM("librdmacm.so.1", name)

VERBS(ibv_wc_status_str) VERBS(ibv_event_type_str) VERBS(ibv_node_type_str)
VERBS(ibv_port_state_str) VERBS(ibv_wr_opcode_str) VERBS(ibv_rate_to_mbps) VERBS(ibv_rate_to_mult)
VERBS(mbps_to_ibv_rate) VERBS(mult_to_ibv_rate) VERBS(ibv_get_sysfs_path) VERBS(ibv_read_sysfs_file)
VERBS(ibv_copy_ah_attr_from_kern) VERBS(ibv_copy_qp_attr_from_kern)
VERBS(ibv_copy_path_rec_from_kern) VERBS(ibv_copy_path_rec_to_kern)

CM(rdma_accept) CM(rdma_ack_cm_event) CM(rdma_bind_addr) CM(rdma_connect) CM(rdma_create_ep)
CM(rdma_create_event_channel) CM(rdma_create_id) CM(rdma_create_qp) CM(rdma_create_qp_ex)
CM(rdma_create_srq) CM(rdma_create_srq_ex) CM(rdma_destroy_ep) CM(rdma_destroy_event_channel)
CM(rdma_destroy_id) CM(rdma_destroy_qp) CM(rdma_destroy_srq) CM(rdma_disconnect) CM(rdma_establish)
CM(rdma_event_str) CM(rdma_free_devices) CM(rdma_freeaddrinfo) CM(rdma_get_cm_event)
CM(rdma_get_devices) CM(rdma_get_dst_port) CM(rdma_get_remote_ece) CM(rdma_get_request)
CM(rdma_get_src_port) CM(rdma_getaddrinfo) CM(rdma_init_qp_attr)
CM(rdma_leave_multicast) CM(rdma_listen) CM(rdma_migrate_id)
CM(rdma_notify) CM(rdma_reject) CM(rdma_reject_ece) CM(rdma_resolve_addr) CM(rdma_resolve_route)
CM(rdma_set_local_ece) CM(rdma_set_option) CM(raccept) CM(rbind) CM(rclose) CM(rconnect) CM(rfcntl)
CM(rgetpeername) CM(rgetsockname) CM(rgetsockopt) CM(riomap) CM(riounmap) CM(riowrite) CM(rlisten)
CM(rpoll) CM(rread) CM(rreadv) CM(rrecv) CM(rrecvfrom) CM(rrecvmsg) CM(rselect) CM(rsend)
CM(rsendmsg) CM(rsendto) CM(rsetsockopt) CM(rshutdown) CM(rsocket) CM(rwrite) CM(rwritev)
