-- Puts a new seal on one server's share of a store
CREATE UNLOGGED TABLE IF NOT EXISTS {seal} (
    seal text NOT NULL,
    home oid NOT NULL,            -- this table, which a dump would not keep
    started timestamptz NOT NULL, -- the run of the server that the seal is for
    storage text NOT NULL,
    holder text NOT NULL,         -- the coordinator that looks after the seal
    renewed timestamptz NOT NULL
);
DELETE FROM {seal};
INSERT INTO {seal}
VALUES ({value}, '{seal}'::regclass, pg_postmaster_start_time(), {storage}, {holder}, now())
