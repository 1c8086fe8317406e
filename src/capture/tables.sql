-- The tables of one capture, made anew.  A template for format(), whose
-- argument is the capture's schema.
DROP TABLE IF EXISTS %1$s.log, %1$s.state;

CREATE TABLE %1$s.log (
	version bigserial PRIMARY KEY,
	-- The stamp: the coordinator's boot ID, its transaction that took the record,
	-- and the members that it applied the record to
	run bigint,
	xid bigint,
	-- This transaction's record before this one, if that was not yet taken
	previous tid,
	kind "char" NOT NULL,
	through_fdw boolean NOT NULL DEFAULT current_setting('application_name') = 'postgres_fdw',
	members integer[],
	-- The coordinator's numbers of the columns in the two images
	layout text,
	old_row text,
	new_row text,
	origin xid8,		-- the shard's transaction that made the record
	guarded boolean,	-- only the coordinator may make this change
	checked boolean		-- the first of a run of those, which is checked at commit
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);

-- One row, which is lost whenever the log is.  The table's comment holds the
-- capture's definition.
CREATE TABLE %1$s.state (batches bigint NOT NULL);
ALTER TABLE %1$s.state REPLICA IDENTITY FULL;
