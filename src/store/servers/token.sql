-- Puts a new storage token on one server's share of a store
CREATE UNLOGGED TABLE IF NOT EXISTS {table} (
    seal text NOT NULL,
    home oid NOT NULL,            -- this table, which a dump would not keep
    started timestamptz NOT NULL, -- the run of the server that the token is for
    storage text NOT NULL,
    holder text NOT NULL,         -- the coordinator that looks after the token
    renewed timestamptz NOT NULL
);
DELETE FROM {table};
INSERT INTO {table}
VALUES ({value}, '{table}'::regclass, pg_postmaster_start_time(), {storage}, {holder}, now())
