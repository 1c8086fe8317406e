-- Shows the statement in the variable "statement", which has to fail with the
-- SQLSTATE in the variable "expected".
\set ON_ERROR_STOP off
\ir show.sql
\set ON_ERROR_STOP on
SELECT :'SQLSTATE' <> :'expected' AS wrong \gset
\if :wrong
	DO $$ BEGIN RAISE 'the statement was not refused as it should be'; END $$;
\endif
