-- What format 1.1 has added to a capture's tables and triggers.  A template for
-- format(), whose arguments are the capture's schema and install.sql's by_row.

-- IMMUTABLE has a trigger's WHEN condition ask only once for each statement.
CREATE OR REPLACE FUNCTION %1$s.is_by_row(base regclass) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
	RETURN %2$s;
END $$;
ALTER TABLE %1$s.log
	-- In place of new_row: the images of so many rows of one INSERT
	ADD nrows integer,
	ADD new_rows text[],
	ALTER new_rows SET STORAGE EXTERNAL;
ALTER TABLE %1$s.state
	-- When the last two runs of the coordinator that polled were started
	ADD run_start bigint,
	ADD former_run_start bigint,
	-- Set when the log was found lost, with the transactions that were prepared
	ADD generation uuid,
	ADD survivors xid[];

-- Times in milliseconds: when the owner renewed its lease, negated if it has
-- given that up, and when a lender asked for it back.  Unlike a table, a
-- sequence can outlast a crash without being published.
CREATE SEQUENCE %1$s.lease MINVALUE -9223372036854775807 START 0 OWNED BY %1$s.state.batches;
CREATE SEQUENCE %1$s.recall MINVALUE 0 OWNED BY %1$s.state.batches;
