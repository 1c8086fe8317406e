-- Settings of a connection to an index server.

-- A server that crashes or fails over loses its seal, and with it all trust in
-- its entries, so waiting for its disk would gain nothing.
SET synchronous_commit = off;

-- Every query is meant to follow a B-tree, and a plan that was made while a
-- table was small has to do so too.
SET enable_seqscan = off;
SET enable_sort = off;
SET enable_incremental_sort = off;
SET enable_hashjoin = off;
SET enable_mergejoin = off;
SET enable_material = off;
SET enable_memoize = off;
SET enable_indexscan = on;
SET enable_nestloop = on;
SET max_parallel_workers_per_gather = 0;
SET plan_cache_mode = force_generic_plan;
SET client_min_messages = error
