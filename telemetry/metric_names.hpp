#pragma once

#include "telemetry/metrics.hpp"

// Every metric. Names and labels are a promise to operators: add to them, never change them.
namespace warmline::metric {

using enum Metric::Kind;

// clang-format off
inline constexpr Metric requests{counter, "requests_total", "Inference requests, by their final status.", {"model", "route", "status=200"}};
inline constexpr Metric errors{counter, "errors_total", "Requests that were refused or failed, by cause.", {
    "code=body_too_large|client_gone|compaction_failed|concurrency_limit_exceeded|context_length_exceeded|conversation_not_found|"
    "disk_full|draining|foreign_host|headers_too_large|https_required|internal_error|invalid_api_key|invalid_http|"
    "invalid_json|invalid_request|invalid_upgrade|media_unavailable|method_not_allowed|model_load_failed|model_not_found|"
    "no_such_route|no_worker|not_a_front|not_a_host|origin_not_allowed|out_of_buffers|out_of_descriptors|"
    "previous_response_not_found|queue_full|queue_timeout|rate_limit_exceeded|request_kills_workers|"
    "response_not_found|scorer_failed|snapshot_unreadable|store_failed|store_full|token_limit_exceeded|"
    "unsupported_encoding|valkey_unavailable|worker_aborted|worker_bad_reply|worker_changed|worker_error|"
    "worker_failed|worker_timeout|worker_unreachable"}};
inline constexpr Metric retries{counter, "retries_total", "Attempts after a request's first.", {"model"}};
inline constexpr Metric resumed_replies{counter, "resumed_replies_total", "Streamed replies that lost their worker, by outcome: ok if another went on with the reply, or failed.", {"model", "outcome=ok|failed"}};
inline constexpr Metric turns{counter, "turns_total", "Answered turns, by where their prefix came from.", {"model", "source"}};
inline constexpr Metric misses{counter, "cache_misses_total", "Turns of a known conversation that did not continue it.", {"model", "reason"}};
inline constexpr Metric cache_failures{counter, "cache_failures_total", "Cache steps that failed, and left a turn colder.", {"step=ahead|clear|load|next_start|prefetch|prepare|prompt|render|sampled_text|save|settle|splice|sync|text|valkey"}};

inline constexpr Metric prompt_tokens{counter, "prompt_tokens_total", "Prompt tokens, as workers reported them.", {"model"}};
inline constexpr Metric completion_tokens{counter, "completion_tokens_total", "Sampled tokens, as workers reported them.", {"model"}};
inline constexpr Metric cached_tokens{counter, "cached_tokens_total", "Prompt tokens reused, less those that warmline had prefilled itself.", {"model", "source"}};
inline constexpr Metric predicted_tokens{counter, "predicted_reuse_tokens_total", "Reuse that was predicted, on turns whose worker reported it.", {"model"}};
inline constexpr Metric reported_tokens{counter, "reported_reuse_tokens_total", "Reuse that workers reported.", {"model"}};
inline constexpr Metric ordered_tokens{counter, "ordered_prefill_tokens_total", "Tokens prefilled on warmline's own order.", {"model", "purpose=ahead|clear|guard|mark|rewind|save|settle"}};
inline constexpr Metric seconds_saved{counter, "prefill_saved_seconds_total", "Reused tokens at their worker's measured prefill rate, less the time of restores.", {"model"}};

inline constexpr Metric tenant_prompt_tokens{counter, "tenant_prompt_tokens_total", "Prompt tokens of a tenant, cached ones included.", {"tenant", "model"}};
inline constexpr Metric tenant_cached_tokens{counter, "tenant_cached_tokens_total", "Prompt tokens of a tenant that were reused.", {"tenant", "model"}};
inline constexpr Metric tenant_completion_tokens{counter, "tenant_completion_tokens_total", "Sampled tokens of a tenant.", {"tenant", "model"}};

inline constexpr Metric paging_turns{counter, "paging_turns_total", "Turns that paging looked at, by what it did.", {"model", "outcome"}};
inline constexpr Metric paging_tokens{counter, "paging_tokens_total", "Tokens of paged content as sent and as served, and tokens recalled.", {"model", "kind=sent|served|recalled"}};
inline constexpr Metric broken_views{counter, "paging_broken_views_total", "Stored views that failed their check and were deleted.", {"model"}};

inline constexpr Metric first_token{histogram, "time_to_first_token_seconds", "From a request's last byte to the model's first output.", {"model", "source"}};
inline constexpr Metric request_time{histogram, "request_duration_seconds", "From the last byte of a request that reached a worker to the end of its reply.", {"model"}};
inline constexpr Metric token_gap{histogram, "token_gap_seconds", "Time between two pieces of output in a stream from a worker.", {"model"}};
inline constexpr Metric queue_wait{histogram, "queue_wait_seconds", "The wait for a slot.", {"model"}};
inline constexpr Metric overhead{histogram, "overhead_seconds", "From a request's last byte to its place in the queue, renderings included.", {"model"}};

inline constexpr Metric snapshot_operations{counter, "snapshot_operations_total", "Saves, restores and deletions.", {"operation=save|restore|delete", "outcome=ok|failed|damaged|disk_full|too_large|over_budget"}};
inline constexpr Metric snapshot_seconds{histogram, "snapshot_seconds", "Time that a turn or an engine waited for a save or a restore.", {"operation=save|restore"}};
inline constexpr Metric snapshot_traffic{counter, "snapshot_transferred_bytes_total", "Bytes saved or restored.", {"operation=save|restore"}};
inline constexpr Metric snapshot_stored{counter, "snapshot_stored_bytes_total", "Bytes of chunks: written, spared since they were stored already, or rewritten to reclaim space.", {"outcome=written|spared|rewritten"}};
inline constexpr Metric remote_operations{counter, "remote_operations_total", "Requests to the remote tier.", {"operation=put|get|list|delete", "outcome=ok|missing|failed|damaged"}};
inline constexpr Metric remote_traffic{counter, "remote_transferred_bytes_total", "Bytes sent to the remote tier, or fetched from it.", {"operation=put|get"}};
inline constexpr Metric remote_resumes{counter, "remote_resumes_total", "Conversations that were found in the remote tier, by what was fetched: snapshot, transcript or failed.", {"outcome=snapshot|transcript|failed"}};
inline constexpr Metric index_waits{counter, "index_waits_total", "Requests that waited for the disk to catch up with the store's writes."};
inline constexpr Metric reloads{counter, "config_reloads_total", "Reloads of the config, by outcome: ok, partial or failed.", {"outcome=ok|partial|failed"}};
inline constexpr Metric model_loads{counter, "model_loads_total", "Loads of a launched model, by outcome: ok or failed.", {"model", "outcome=ok|failed"}};
inline constexpr Metric model_load_seconds{histogram, "model_load_seconds", "From an engine's launch to the end of its probe.", {"model"}};
inline constexpr Metric fallbacks{counter, "fallbacks_total", "Requests that went to a model's fallback, since it had no worker or was too slow.", {"model"}};

inline constexpr Metric placements{counter, "placements_total", "Requests of a front or a replica, by what named their worker: valkey, index or hash.", {"model", "basis=valkey|index|hash"}};
inline constexpr Metric moves{counter, "moves_total", "Conversations that a front moved between hosts, by reason and by what arrived.", {"model", "reason=drain|busy|join|crash|balance", "outcome=snapshot|transcript|failed"}};
inline constexpr Metric moved_bytes{counter, "moved_bytes_total", "Bytes of snapshots that a front moved between hosts.", {"model"}};
inline constexpr Metric prefills_ahead{counter, "prefills_ahead_total", "Prompts that were prefilled in idle time, by reason: drain, crash, upgrade, move or join.", {"model", "reason=drain|crash|upgrade|move|join"}};
inline constexpr Metric discovery_failures{counter, "discovery_failures_total", "Lookups that failed, and left the workers as they were.", {"model"}};
inline constexpr Metric splits{counter, "splits_total", "Turns that were sent to a prefill worker first, by outcome: ok or failed.", {"model", "outcome=ok|failed"}};
inline constexpr Metric traces{counter, "traces_total", "Requests whose spans were sent to the collector, or dropped.", {"outcome=sent|dropped"}};

// All of the above but paging's, which only a model with paging has.
inline constexpr std::array counted{
    requests, errors, retries, resumed_replies, turns, misses, cache_failures, prompt_tokens, completion_tokens, cached_tokens,
    predicted_tokens, reported_tokens, ordered_tokens, seconds_saved, tenant_prompt_tokens, tenant_cached_tokens,
    tenant_completion_tokens, first_token, request_time, token_gap, queue_wait, overhead, snapshot_operations,
    snapshot_seconds, snapshot_traffic, snapshot_stored, remote_operations, remote_traffic, remote_resumes,
    index_waits, reloads, model_loads, model_load_seconds, fallbacks, placements,
    moves, moved_bytes, prefills_ahead, discovery_failures, splits, traces};

// These are read off the fleet at each scrape.
inline constexpr Metric model_state{gauge, "model_state", "1 for the state that a model is in, and 0 for the others.", {"model", "state"}};
inline constexpr Metric worker_up{gauge, "worker_up", "Whether a worker passes its health check.", {"model", "worker"}};
inline constexpr Metric worker_load{gauge, "worker_requests", "Requests that a worker is serving.", {"model", "worker"}};
inline constexpr Metric worker_restarts{counter, "worker_restarts_total", "New engine processes seen after a worker's first.", {"model", "worker"}};
inline constexpr Metric worker_ejections{counter, "worker_ejections_total", "Times that a worker was taken out for failing requests.", {"model", "worker"}};
inline constexpr Metric kv_events{counter, "kv_events_total", "KV events that were followed, by kind: stored, removed, cleared or gap.", {"model", "worker", "kind"}};
inline constexpr Metric worker_attempts{counter, "worker_attempts_total", "Requests that were given to a worker, retries included.", {"model", "worker"}};
inline constexpr Metric worker_errors{counter, "worker_errors_total", "Those of them that failed through the worker.", {"model", "worker"}};
inline constexpr Metric worker_weight{gauge, "worker_weight", "The weight of a worker that takes new conversations, and 0 for any other.", {"model", "worker"}};
inline constexpr Metric lifetime_saved{gauge, "lifetime_saved_seconds", "Prefill time saved since the data folder was made.", {"model"}};
inline constexpr Metric slots{gauge, "slots", "Slots by state: empty, warm, serving or tending.", {"model", "worker", "state"}};
inline constexpr Metric queue_depth{gauge, "queue_depth", "Requests that wait for a slot, or for their model to load.", {"model"}};
inline constexpr Metric held{gauge, "held_requests", "Waiting requests that are held back, so that other conversations stay cached.", {"model"}};
inline constexpr Metric engine_running{gauge, "engine_running_requests", "Requests in an engine's batch, by its own count.", {"model", "worker", "rank"}};
inline constexpr Metric engine_waiting{gauge, "engine_waiting_requests", "Requests in an engine's queue, by its own count.", {"model", "worker", "rank"}};
inline constexpr Metric engine_kv_used{gauge, "engine_kv_used_ratio", "The share of an engine's KV cache that its running requests hold.", {"model", "worker", "rank"}};
inline constexpr Metric snapshots{gauge, "snapshots", "Snapshots on disk."};
inline constexpr Metric snapshot_bytes{gauge, "snapshot_bytes", "Size of the snapshots on disk."};
inline constexpr Metric snapshot_budget{gauge, "snapshot_budget_bytes", "The configured snapshots.max_size."};
inline constexpr Metric snapshot_writes_left{gauge, "snapshot_writes_left_bytes", "What is left of snapshots.daily_writes."};
inline constexpr Metric snapshot_staged{gauge, "snapshot_staged_bytes", "Whole files on their way between an engine and the store.", {"place=memory|disk"}};
inline constexpr Metric remote_backlog{gauge, "remote_backlog", "Conversations whose latest state is not in the remote tier yet. Absent without snapshots.remote."};
inline constexpr Metric response_bytes{gauge, "stored_response_bytes", "Size of the stored Responses."};
inline constexpr Metric index_bytes{gauge, "index_bytes", "Size of the RocksDB store."};
inline constexpr Metric index_errors{counter, "index_errors_total", "Failed reads and writes of the RocksDB store."};
inline constexpr Metric worker_contested{gauge, "worker_contested", "Whether a worker is in safe mode, because something else uses its slots.", {"model", "worker"}};
inline constexpr Metric valkey_up{gauge, "valkey_up", "Whether Valkey answers in time. Absent without cluster.valkey."};
inline constexpr Metric valkey_errors{counter, "valkey_errors_total", "Valkey commands that failed or were dropped."};
// clang-format on

}  // namespace warmline::metric
