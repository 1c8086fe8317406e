--
-- A referenced key that passes from one row to another within a statement
--
\pset tuples_only on
\pset format unaligned
SET client_min_messages = warning;
\set SHOW_CONTEXT never

CREATE PROCEDURE make_family(layout text) LANGUAGE plpgsql AS $$
BEGIN
	DROP TABLE IF EXISTS kids;
	CALL make_t(layout);
	ALTER TABLE t ADD UNIQUE (n);
	COMMIT;
	CALL wait_ready();
	CREATE TABLE kids (n int REFERENCES t (n) ON UPDATE CASCADE ON DELETE CASCADE, parent text);
	INSERT INTO kids SELECT n, k FROM t;
END $$;

-- Each child with its first parent and its present one, after a statement that is then undone
CREATE FUNCTION family_after(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	family text;
BEGIN
	EXECUTE statement;
	SELECT string_agg(concat(parent, ':', k, ':', n), ' ' ORDER BY parent) INTO family FROM kids LEFT JOIN t USING (n);
	RAISE transaction_rollback;
EXCEPTION
	WHEN transaction_rollback THEN RETURN family;
	WHEN unique_violation THEN RETURN 'refused';
END $$;

-- The children must not be mixed up.  It is fine if the key is given up first.
CALL make_family('local');
UPDATE t SET n = 30 - n WHERE n < 30;
SELECT string_agg(parent || ':' || k, ' ' ORDER BY parent) FROM kids JOIN t USING (n);
SELECT family_after('UPDATE t SET n = n + 10');
SELECT family_after('UPDATE t SET n = n - 10');
SELECT family_after($$
	MERGE INTO t USING (VALUES (10), (20)) v (n) ON t.n = v.n
	WHEN MATCHED AND t.n = 10 THEN DELETE WHEN MATCHED THEN UPDATE SET n = 10, s = 3$$);
SELECT family_after('UPDATE t SET n = 11 WHERE n = 10; UPDATE t SET n = 12 WHERE n = 11');

-- Also after a trigger has caught the error of another statement
CREATE FUNCTION stumble() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO kids VALUES (-1);
EXCEPTION WHEN foreign_key_violation THEN
	RETURN NULL;
END $$;
CREATE TRIGGER stumble AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION stumble();
SELECT family_after('UPDATE t SET n = 30 - n WHERE n < 30');

-- Three cascades change the row key of one row, and its key twice
CREATE TABLE node (id int PRIMARY KEY);
CREATE TABLE edge (s int, id int PRIMARY KEY REFERENCES node ON UPDATE CASCADE,
	a int REFERENCES node ON UPDATE CASCADE, b int REFERENCES node ON UPDATE CASCADE, UNIQUE (a, b))
	PARTITION BY LIST (s);
CREATE TABLE edge1 PARTITION OF edge DEFAULT;
CREATE TABLE label (a int, b int, FOREIGN KEY (a, b) REFERENCES edge (a, b) ON UPDATE CASCADE);
INSERT INTO node VALUES (1), (2), (3);
INSERT INTO edge VALUES (1, 2, 1, 3);
INSERT INTO label VALUES (1, 3);
UPDATE node SET id = id + 100;
TABLE label;

CALL make_family('mixed');
SELECT family_after('UPDATE t SET n = n - 10');
SELECT family_after($$
	WITH d AS (DELETE FROM t WHERE n = 10 RETURNING n) UPDATE t SET n = d.n FROM d WHERE t.n = 20$$);

-- One row can have a key in passing
CREATE FUNCTION bump(int) RETURNS int LANGUAGE sql AS 'UPDATE t SET n = n + 1 WHERE n = $1 RETURNING n';
SELECT family_after($$UPDATE t SET note = bump(bump(20)) WHERE k = 'ant'$$);

-- A function's actions have run when its next statement begins
CREATE FUNCTION replace_bee() RETURNS text LANGUAGE sql AS $$
	DELETE FROM t WHERE n = 20;
	INSERT INTO t VALUES (2, 9, 'wasp', 20);
	INSERT INTO kids VALUES (20, 'wasp') RETURNING parent
$$;
SELECT family_after($$UPDATE t SET note = replace_bee() WHERE k = 'ant'$$);

-- A row that moves to a shard is then deleted there
CREATE FUNCTION remove(int) RETURNS void LANGUAGE sql AS 'DELETE FROM t WHERE n = $1';
SELECT family_after($$INSERT INTO t VALUES (1, 9, 'x', 20) ON CONFLICT (n) DO UPDATE SET s = 3 RETURNING remove(n)$$);
SELECT faults();
