-- Puts the triggers on a capture's table.  A template for format(), whose
-- arguments are the capture's schema, its id, the table, the WHEN condition of the
-- trigger for each inserted row, and the clause of that for the whole INSERT.
CREATE OR REPLACE TRIGGER global_index_%2$s AFTER UPDATE OR DELETE ON %3$s
	FOR EACH ROW EXECUTE FUNCTION %1$s.capture();
CREATE OR REPLACE TRIGGER global_index_%2$s_insert_row AFTER INSERT ON %3$s
	FOR EACH ROW WHEN (%4$s) EXECUTE FUNCTION %1$s.capture();
CREATE OR REPLACE TRIGGER global_index_%2$s_insert AFTER INSERT ON %3$s
	%5$s EXECUTE FUNCTION %1$s.capture('inserted');
CREATE OR REPLACE TRIGGER global_index_%2$s_truncate AFTER TRUNCATE ON %3$s
	EXECUTE FUNCTION %1$s.capture();

ALTER TABLE %3$s
	ENABLE ALWAYS TRIGGER global_index_%2$s,
	ENABLE ALWAYS TRIGGER global_index_%2$s_insert_row,
	ENABLE ALWAYS TRIGGER global_index_%2$s_insert,
	ENABLE ALWAYS TRIGGER global_index_%2$s_truncate
