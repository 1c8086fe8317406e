--
-- Foreign keys to a global key, on local partitions.  Each statement also runs
-- on twins that have no partitions.
--
SET client_min_messages = warning;
\pset format unaligned
\pset tuples_only on
CREATE SCHEMA twin;
CREATE TABLE twin.orders (id bigint PRIMARY KEY, ref varchar(9) UNIQUE, m int NOT NULL, a int, b date, UNIQUE (a, b));
CREATE TABLE orders (id bigint PRIMARY KEY, ref varchar(9) UNIQUE, m int NOT NULL, a int, b date, UNIQUE (a, b))
	PARTITION BY LIST (m);
CREATE TABLE o1 PARTITION OF orders FOR VALUES IN (1);
CREATE TABLE o23 (b date, a int, m int NOT NULL, ref varchar(9), id bigint NOT NULL) PARTITION BY LIST (m);
ALTER TABLE orders ATTACH PARTITION o23 FOR VALUES IN (2, 3, 4);
CREATE TABLE o2 PARTITION OF o23 FOR VALUES IN (2);

-- From PostgreSQL 18 on, RESTRICT has a code of its own
CREATE FUNCTION each(VARIADIC statements text[]) RETURNS SETOF text LANGUAGE sql
	AS $$SELECT replace(same(statement), '23001', '23503') FROM unnest(statements) statement$$;

SELECT each(
	$$CREATE TABLE items (n int, id int REFERENCES orders ON DELETE CASCADE ON UPDATE CASCADE)$$,
	$$CREATE TABLE notes (n int, ref text DEFAULT 'r1' REFERENCES orders (ref) ON DELETE SET DEFAULT ON UPDATE SET NULL)$$,
	$$CREATE TABLE pairs (x date, y int, FOREIGN KEY (x, y) REFERENCES orders (b, a) MATCH FULL ON UPDATE RESTRICT)$$,
	$$CREATE TABLE later (id bigint CONSTRAINT late REFERENCES orders DEFERRABLE INITIALLY DEFERRED)$$);
CREATE TABLE o3 PARTITION OF o23 FOR VALUES IN (3);
CREATE TABLE o5 PARTITION OF orders FOR VALUES IN (5);
SELECT same($$SELECT conname, pg_get_constraintdef(oid), convalidated FROM pg_constraint
			  WHERE confrelid = 'orders'::regclass$$);

-- Checks and actions
SELECT each(
	$$INSERT INTO orders SELECT i, 'r' || i, 1 + i % 3, i, '2030-01-01' FROM generate_series(1, 9) i$$,
	$$INSERT INTO items SELECT i, nullif(i, 0) FROM generate_series(0, 6) i$$,
	$$INSERT INTO items VALUES (7, 70)$$,
	$$UPDATE items SET id = 70 WHERE n = 1$$,
	$$INSERT INTO notes VALUES (2, 'r2'), (3, 'r3')$$,
	$$INSERT INTO notes VALUES (0, 'longer than the key')$$,
	$$INSERT INTO pairs VALUES ('2030-01-01', 7), (NULL, NULL)$$,
	$$INSERT INTO pairs VALUES (NULL, 7)$$,
	$$INSERT INTO pairs VALUES ('2030-01-02', 7)$$,
	$$WITH o AS (INSERT INTO orders VALUES (10, NULL, 5) RETURNING id) INSERT INTO items SELECT id, id FROM o RETURNING n$$,
	$$DELETE FROM orders WHERE id = 2$$,
	$$DELETE FROM orders WHERE id = 1$$,
	$$DELETE FROM orders WHERE id = 7$$,
	$$UPDATE orders SET a = 70 WHERE id = 7$$,
	$$UPDATE orders SET id = 30, ref = 'r30' WHERE id = 3$$,
	$$TABLE items$$, $$TABLE notes$$);
INSERT INTO items VALUES (7, 70);
DELETE FROM o2 WHERE id = 7;

-- A row that moves keeps its children, also with a new key
SELECT each(
	$$UPDATE orders SET m = 1 + m % 3 WHERE id < 10$$,
	$$UPDATE orders SET m = 5, id = 40 WHERE id = 4$$,
	$$INSERT INTO orders VALUES (5, NULL, 1) ON CONFLICT (id) DO UPDATE SET m = 2, id = 50$$,
	$$MERGE INTO orders USING (SELECT) s ON id = 50 WHEN MATCHED THEN UPDATE SET m = 3, id = 51$$,
	$$UPDATE orders SET m = 5, a = 70 WHERE id = 7$$);
SELECT same($$UPDATE o23 SET m = 3, id = 60 WHERE id = 6$$, $$UPDATE orders SET m = 3, id = 60 WHERE id = 6$$);
SELECT same($$TABLE items$$);

-- But not if the new partition turns it away
CREATE FUNCTION drop_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER drop_row BEFORE INSERT ON o5 FOR EACH ROW EXECUTE FUNCTION drop_row();
UPDATE orders SET m = 5 WHERE id = 60;
DROP TRIGGER drop_row ON o5;

-- Deferred checks find the key in any partition
BEGIN;
INSERT INTO later VALUES (11), (8);
INSERT INTO orders VALUES (11, NULL, 1);
COMMIT;
BEGIN;
DELETE FROM orders WHERE id = 11;
INSERT INTO orders VALUES (11, NULL, 2);
COMMIT;
DELETE FROM orders WHERE id = 11;

-- They follow savepoints, SET CONSTRAINTS and ALTER CONSTRAINT
BEGIN;
SAVEPOINT s;
DELETE FROM orders WHERE id = 8;
ROLLBACK TO s;
DELETE FROM orders WHERE id = 11;
SAVEPOINT s;
DELETE FROM later WHERE id = 11;
SET CONSTRAINTS late IMMEDIATE;
ROLLBACK TO s;
COMMIT;
ALTER TABLE later ALTER CONSTRAINT late DEFERRABLE INITIALLY IMMEDIATE;
BEGIN;
SAVEPOINT s;
DELETE FROM orders WHERE id = 11;
ROLLBACK TO s;
SET CONSTRAINTS late DEFERRED;
DELETE FROM orders WHERE id = 11;
DELETE FROM later WHERE id = 11;
COMMIT;

-- Triggers that are turned off do nothing
BEGIN;
ALTER TABLE orders DISABLE TRIGGER ALL;
DELETE FROM orders WHERE id = 8;
ALTER TABLE orders ENABLE TRIGGER ALL;
DELETE FROM orders WHERE id = 7;
ROLLBACK;

-- ALTER TABLE
SELECT each(
	$$CREATE TABLE old AS SELECT 9 AS id UNION SELECT 99$$,
	$$ALTER TABLE old ADD FOREIGN KEY (id) REFERENCES orders$$,
	$$ALTER TABLE old ADD CONSTRAINT f FOREIGN KEY (id) REFERENCES orders NOT VALID$$,
	$$ALTER TABLE old ADD CONSTRAINT f FOREIGN KEY (id) REFERENCES orders NOT VALID$$,
	$$ALTER TABLE old VALIDATE CONSTRAINT f$$,
	$$DELETE FROM old WHERE id = 99$$,
	$$ALTER TABLE old VALIDATE CONSTRAINT f$$,
	$$ALTER TABLE old ADD r text DEFAULT 'none' REFERENCES orders (ref)$$,
	$$ALTER TABLE old ADD r text REFERENCES orders (ref) INITIALLY DEFERRED DEFAULT 'r9'$$,
	$$ALTER TABLE old ADD FOREIGN KEY (r) REFERENCES orders$$,
	$$ALTER TABLE old ADD FOREIGN KEY (id, r) REFERENCES orders$$,
	$$ALTER TABLE old ADD FOREIGN KEY (nothing) REFERENCES orders$$,
	$$ALTER TABLE old ADD FOREIGN KEY (id) REFERENCES orders (m)$$,
	$$ALTER TABLE old ADD FOREIGN KEY (id) REFERENCES orders ON DELETE SET NULL (r)$$,
	$$CREATE TEMP TABLE passing (id int REFERENCES orders)$$,
	$$COMMENT ON CONSTRAINT f ON old IS 'kept'$$,
	$$ALTER TABLE old ALTER id TYPE bigint USING id + 90$$,
	$$ALTER TABLE old ALTER id TYPE bigint$$,
	$$ALTER TABLE orders ALTER ref TYPE text, ALTER id TYPE int$$,
	$$SELECT conname, pg_get_constraintdef(oid), obj_description(oid) FROM pg_constraint WHERE conrelid = 'old'::regclass$$,
	$$DELETE FROM orders WHERE id = 9$$,
	$$ALTER TABLE orders DROP CONSTRAINT orders_pkey$$,
	$$TRUNCATE orders$$,
	$$DROP TABLE old$$,
	$$DELETE FROM orders WHERE id = 9$$);

-- The privilege REFERENCES is needed, and is enough
CREATE ROLE regress_gi_user;
GRANT CREATE ON SCHEMA public TO regress_gi_user;
SET ROLE regress_gi_user;
CREATE TABLE mine AS SELECT 10 AS id;
ALTER TABLE mine ADD FOREIGN KEY (id) REFERENCES orders;
RESET ROLE;
GRANT REFERENCES (id) ON orders TO regress_gi_user;
SET ROLE regress_gi_user;
ALTER TABLE mine ADD FOREIGN KEY (id) REFERENCES orders;
INSERT INTO mine VALUES (99);
DROP TABLE mine;
RESET ROLE;

-- A partition can go once nothing refers to its rows
ALTER TABLE orders DETACH PARTITION o23;
DELETE FROM items WHERE id = 40;
ALTER TABLE orders DETACH PARTITION o5 CONCURRENTLY;
TRUNCATE o5;
DROP TABLE o5;
BEGIN;
TRUNCATE o5, items;
ROLLBACK;
BEGIN;
TRUNCATE o5 CASCADE;
SELECT count(*) FROM items;
ROLLBACK;
DELETE FROM items WHERE id = 10;
ALTER TABLE orders DETACH PARTITION o5 CONCURRENTLY;
INSERT INTO items VALUES (0, 10);
SELECT count(*) FROM pg_trigger WHERE tgrelid = 'o5'::regclass;
ALTER TABLE orders ATTACH PARTITION o5 FOR VALUES IN (5);
INSERT INTO items VALUES (0, 10);
DELETE FROM o5 WHERE id = 10;
TRUNCATE o5;
DROP TABLE o5;
INSERT INTO items VALUES (0, 40);

-- The referencing table can have partitions
CREATE TABLE lines (m int, id int) PARTITION BY LIST (m);
CREATE TABLE l1 (id int REFERENCES orders ON DELETE CASCADE, m int);
ALTER TABLE lines ATTACH PARTITION l1 FOR VALUES IN (1);
ALTER TABLE lines ADD FOREIGN KEY (id) REFERENCES orders ON DELETE CASCADE;
CREATE TABLE l2 PARTITION OF lines FOR VALUES IN (2);
INSERT INTO orders VALUES (21, NULL, 1), (22, NULL, 2), (23, NULL, 3);
INSERT INTO lines VALUES (1, 21), (2, 22), (2, 23);
INSERT INTO lines VALUES (2, 24);
ALTER TABLE lines DETACH PARTITION l2 CONCURRENTLY;
INSERT INTO l2 VALUES (2, 24);
DELETE FROM orders WHERE id IN (21, 22);
ALTER TABLE lines ATTACH PARTITION l2 FOR VALUES IN (2);
TABLE lines;
SELECT conrelid::regclass, conname, conislocal FROM pg_constraint
WHERE conrelid IN (SELECT relid FROM pg_partition_tree('lines')) ORDER BY 2, 3;
DELETE FROM orders WHERE id = 23;
TABLE lines;

-- A table can refer to itself
CREATE TABLE tree (id int PRIMARY KEY, up int REFERENCES tree ON DELETE CASCADE ON UPDATE CASCADE, m int)
	PARTITION BY LIST (m);
CREATE TABLE tree1 PARTITION OF tree FOR VALUES IN (1);
CREATE TABLE tree2 (LIKE tree);
INSERT INTO tree VALUES (1, 1, 1), (3, 1, 1);
INSERT INTO tree2 VALUES (2, 3, 2), (4, 2, 2), (5, 9, 2);
ALTER TABLE tree ATTACH PARTITION tree2 FOR VALUES IN (2);
DELETE FROM tree2 WHERE id = 5;
ALTER TABLE tree ATTACH PARTITION tree2 FOR VALUES IN (2);
INSERT INTO tree VALUES (6, 7, 1), (7, 4, 2);
UPDATE tree SET id = 40, m = 1 WHERE id = 4;
SELECT * FROM tree ORDER BY id;
ALTER TABLE tree DETACH PARTITION tree2;
DELETE FROM tree WHERE id = 40;
ALTER TABLE tree DETACH PARTITION tree2;
DELETE FROM tree WHERE id = 3;
ALTER TABLE tree ATTACH PARTITION tree2 FOR VALUES IN (2);
INSERT INTO tree VALUES (8, 1, 2), (9, 8, 2);
DROP TABLE tree2;
TABLE tree;

-- Nothing is left behind
SELECT faults();
DROP TABLE tree, lines, items, notes, pairs, later;
SELECT count(*) FROM pg_trigger WHERE tgfoid = 'global_index.act_on_references'::regproc;

-- One statement can add a key and a column that refers to it, or drop what refers to a column that it alters
SET client_min_messages = warning;
CREATE TABLE nodes (day int NOT NULL, id int NOT NULL, PRIMARY KEY (day, id)) PARTITION BY LIST (day);
CREATE TABLE nodes1 PARTITION OF nodes DEFAULT;
ALTER TABLE nodes ADD UNIQUE (id), ADD parent int REFERENCES nodes (id) DEFERRABLE;
SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'nodes'::regclass AND contype = 'f';
BEGIN;
ALTER TABLE nodes DROP CONSTRAINT nodes_id_key CASCADE, ALTER id TYPE text;
ROLLBACK;
BEGIN;
ALTER TABLE nodes ADD wider bigint;
ALTER TABLE nodes ALTER parent TYPE bigint USING wider, DROP wider;
ROLLBACK;
ALTER TABLE nodes DROP parent, ALTER id TYPE bigint;
SELECT count(*) FROM pg_constraint WHERE conrelid = 'nodes'::regclass AND contype = 'f';
DROP TABLE nodes;
