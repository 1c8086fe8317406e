-- One index partition on an index server.
--
-- The predicate of the ordering index always holds.  It keeps the planner from
-- using that index for anything but the queries that state it.
DROP TABLE IF EXISTS {table} CASCADE;

CREATE TABLE {table} (
    {columns},
    member integer,
    version bigint,
    rival integer,
    PRIMARY KEY (member, {row_key})
);

-- The server may also be a shard, whose logical streams are to have nothing of
-- ours.  A crash counts as a loss in any case.
DO $$
BEGIN
    IF current_setting('wal_level') = 'logical' THEN
        ALTER TABLE {table} SET UNLOGGED;
    END IF;
END $$;

CREATE INDEX ON {table} ({key_order}, {row_order}, member) WHERE {always};
