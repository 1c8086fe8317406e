--
-- ON CONFLICT DO UPDATE, where test/cases/upserts.txt cannot go: roles, what is
-- refused, what a shard does, and what only some versions have.
--
CALL make_t('mixed');
SELECT same('CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = accept)');
CALL wait_ready();

-- OLD and NEW are a syntax error on both tables before 18.
SELECT same($$INSERT INTO t VALUES (3, 4, 'ant'), (1, 5, 'bee'), (2, 6, 'dog'), (1, 7, 'cat')
			  ON CONFLICT (k) DO UPDATE SET n = t.n + 1, s = least(t.s, 2) RETURNING old.s, new.s, old.n, old, new$$)
	   ~ CASE WHEN current_setting('server_version_num')::int >= 180000 THEN '^\(' ELSE '^error' END AS alike;
DELETE FROM t;
DELETE FROM twin.t;
SELECT same($$INSERT INTO t VALUES (1, 1, 'ant', 10), (2, 2, 'bee', 20), (3, 3, 'cat', 30)$$);

-- A statement that names a partition stays inside it.
INSERT INTO t1 VALUES (1, 4, 'bee') ON CONFLICT (k) DO UPDATE SET n = 0;
SELECT result FROM outcome($$INSERT INTO t2 VALUES (2, 4, 'ant') ON CONFLICT (k) DO UPDATE SET n = 0$$);
SELECT result FROM outcome($$INSERT INTO t2 VALUES (2, 4, 'bee') ON CONFLICT (k) DO UPDATE SET s = 1$$);
SELECT result FROM outcome($$INSERT INTO t VALUES (2, 4, 'bee') ON CONFLICT (k) DO UPDATE SET s = 9$$);
BEGIN;
ALTER FOREIGN TABLE t2 OPTIONS (ADD updatable 'false');
INSERT INTO t VALUES (1, 4, 'bee') ON CONFLICT (k) DO UPDATE SET n = 0;
ROLLBACK;

-- Privileges and policies
CREATE ROLE regress_gi_upserter;
CREATE USER MAPPING FOR regress_gi_upserter SERVER shard2 OPTIONS (user :'USER', password_required 'false');
CREATE USER MAPPING FOR regress_gi_upserter SERVER shard3 OPTIONS (user :'USER', password_required 'false');
GRANT USAGE ON SCHEMA twin TO regress_gi_upserter;
GRANT SELECT, INSERT, UPDATE (n, s) ON t, twin.t TO regress_gi_upserter;
SELECT same('ALTER TABLE t ENABLE ROW LEVEL SECURITY');
SELECT same('CREATE POLICY p ON t USING (n < 30) WITH CHECK (n < 25)');
SET ROLE regress_gi_upserter;
SELECT same($$INSERT INTO t VALUES (3, 4, 'bee', 1) ON CONFLICT (k) DO UPDATE SET note = 'x'$$);
SELECT same($$INSERT INTO t VALUES (3, 4, 'bee', 1), (2, 5, 'ant', 1), (3, 6, 'dog', 1)
			  ON CONFLICT (k) DO UPDATE SET n = t.n + 1 RETURNING k, n$$);
SELECT same($$INSERT INTO t VALUES (1, 7, 'cat', 1) ON CONFLICT (k) DO UPDATE SET n = 1$$);
SELECT same($$INSERT INTO t VALUES (2, 7, 'eel', 25) ON CONFLICT (k) DO UPDATE SET n = 1$$);
SELECT same($$INSERT INTO t VALUES (1, 7, 'bee', 1) ON CONFLICT (k) DO UPDATE SET n = 25$$);
SELECT same($$INSERT INTO t VALUES (1, 7, 'ant', 1) ON CONFLICT (k) DO UPDATE SET n = 25, s = 2$$);
RESET ROLE;
DROP OWNED BY regress_gi_upserter;
DROP ROLE regress_gi_upserter;

-- RETURNING shows what the shard's triggers have made of a row.
SELECT on_shard('shard2', $$
	CREATE FUNCTION x.stamp() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN NEW.note := TG_OP; RETURN CASE WHEN NEW.n <> 13 THEN NEW END; END';
	CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION x.stamp()$$);
BEGIN;
INSERT INTO t VALUES (2, 7, 'eel', 1), (2, 8, 'fox', 13), (1, 9, 'bee', 2)
	ON CONFLICT (k) DO UPDATE SET n = excluded.n RETURNING tableoid::regclass, k, n, note;
\echo :ROW_COUNT
ROLLBACK;
SELECT on_shard('shard2', 'DROP TRIGGER stamp ON t');

-- Rows go out together: all have drawn their number before the first returns.
CREATE TEMP SEQUENCE turn;
BEGIN;
INSERT INTO t SELECT i % 2 + 2, i + 10, k, nextval('turn') FROM unnest('{eel,bee,fox,eel}'::text[]) WITH ORDINALITY v (k, i)
	ON CONFLICT (k) DO NOTHING RETURNING k, n, nextval('turn');
INSERT INTO t SELECT 2, i + 20, k FROM unnest('{eel,ant,fox}'::text[]) WITH ORDINALITY v (k, i)
	ON CONFLICT (k) DO UPDATE SET n = nextval('turn') RETURNING k, n, nextval('turn');
ROLLBACK;

-- A direct write leaves an entry stale until the worker sees it.
SELECT on_shard('shard3', $$UPDATE t SET k = 'owl' WHERE k = 'cat'$$);
UPDATE twin.t SET k = 'owl' WHERE k = 'cat';
SELECT same($$INSERT INTO t VALUES (1, 7, 'cat', 1) ON CONFLICT (k) DO UPDATE SET n = 0 RETURNING id$$);

CALL wait_applied();
SELECT same('TABLE t');
SELECT faults();
