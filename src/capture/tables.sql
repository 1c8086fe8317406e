-- The tables of one capture, made anew.  A template for format(), whose
-- argument is the capture's id.
DROP TABLE IF EXISTS global_index_shard.log_%1$s, global_index_shard.state_%1$s;

CREATE TABLE global_index_shard.log_%1$s (
	version bigserial PRIMARY KEY,
	-- The stamp: the coordinator's transaction that took the record, and the
	-- members that it applied the record to
	run bigint,
	xid bigint,
	-- This transaction's record before this one, if that was not yet taken
	previous tid,
	kind "char" NOT NULL,
	through_fdw boolean NOT NULL
		DEFAULT current_setting('application_name') = 'postgres_fdw',
	members integer[],
	-- The coordinator's numbers of the columns in the two images
	layout text,
	old_row text,
	new_row text
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);

-- One row.  The table's comment holds the capture's definition.
CREATE TABLE global_index_shard.state_%1$s (
	lease timestamptz NOT NULL,
	batches bigint NOT NULL
);
ALTER TABLE global_index_shard.state_%1$s REPLICA IDENTITY FULL;
INSERT INTO global_index_shard.state_%1$s VALUES (clock_timestamp(), 0);

GRANT SELECT ON global_index_shard.state_%1$s,
	global_index_shard.log_%1$s_version_seq TO PUBLIC;
