/* The simulated card: an H100 SXM on PCIe 5. Every figure that the model clock uses is here, with
 * its source. Rates are bytes a second, and costs are seconds. */
#ifndef CUDASIM_PROFILE_H
#define CUDASIM_PROFILE_H

#define MIB 1048576.0
#define GRANULE (2UL << 20)

/* NVIDIA's H100 SXM specification: 3.35 TB/s, 50 MB of L2, 132 multiprocessors. */
#define MEMORY_CLOCK_KHZ 2619000
#define MEMORY_BUS_BITS 5120
#define HBM_RATE (2.0 * MEMORY_CLOCK_KHZ * 1e3 * MEMORY_BUS_BITS / 8)
#define L2_BYTES (50 << 20)
#define MULTIPROCESSORS 132

/* The CUDA programming guide's limits for compute capability 9.0. */
#define MULTIPROCESSOR_THREADS 2048
#define MULTIPROCESSOR_BLOCKS 32
#define MULTIPROCESSOR_SHARED_BYTES 233472

/* Kernels on pinned host memory: Azure's AI benchmarking guide, H100. */
#define KERNEL_LINK_IN_RATE 51e9
#define KERNEL_LINK_OUT_RATE 52e9

/* Copy engines: published nvbandwidth results for PCIe 5 x16, not on an H100. */
#define COPY_LINK_IN_RATE 55.6e9
#define COPY_LINK_OUT_RATE 57.3e9

/* Pageable copies: the middle of published H100 results (9.4 to 11.5, and 14 to 16 GB/s). */
#define PAGEABLE_IN_RATE 10.5e9
#define PAGEABLE_OUT_RATE 15e9

/* NVLink 4: stas00/ml-engineering, H200. */
#define PEER_RATE 396.4e9

/* The calling thread's cost of submitting work: median of V100 traces in HolisticTraceAnalysis. */
#define SUBMIT_COST 5.2e-6

/* The card's cost of an empty kernel or copy, and the caller's of an event: estimates. */
#define WORK_LATENCY 2e-6
#define EVENT_COST 1e-6

/* Virtual memory calls on 2 MiB: vAttention (arXiv 2405.04437), table 3, A100. */
#define RESERVE_COST 2e-6
#define CREATE_COST 29e-6
#define MAP_COST 2e-6
#define SET_ACCESS_COST 38e-6
#define UNMAP_COST 34e-6
#define RELEASE_COST 23e-6

/* Their growth with size, for each of set-access and unmap: 0.35 ms to remap 128 MiB, scaled from
 * vAttention and GMLake (arXiv 2401.08156). */
#define PAGE_TABLE_COST_PER_BYTE (1.1e-6 / MIB)

/* cuMemAlloc of a new block: median of a 2080 Ti trace in HolisticTraceAnalysis. Freeing one is
 * taken to cost the same. */
#define ALLOC_COST 335e-6
#define FREE_COST ALLOC_COST

/* Pinning host memory: 8 s for 16 GB, NVIDIA/cudf issue 23477. */
#define PIN_COST_PER_BYTE (0.5 / 1024 / MIB)

#endif
