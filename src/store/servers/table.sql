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

CREATE INDEX ON {table} ({key_order}, {row_order}, member) WHERE {always};
