-- The planner's notes on a statement reach the advice whole.
CREATE TABLE l (day int, id int, k text, PRIMARY KEY (day, id)) PARTITION BY LIST (day);
CREATE TABLE l0 PARTITION OF l FOR VALUES IN (0);
CREATE TABLE l1 PARTITION OF l FOR VALUES IN (1);
INSERT INTO l SELECT i % 2, i, 'k' || i FROM generate_series(1, 4000) i;
CREATE TABLE few AS SELECT i AS n, 'k' || i AS k FROM generate_series(1, 3) i;
ANALYZE l, few;

-- So many tables are joined by the genetic optimizer
SELECT count(*)
FROM l, few a, few b, few c, few d, few e, few f, few g, few h, few i, few j, few m
WHERE l.k = a.k AND a.n = b.n AND b.n = c.n AND c.n = d.n AND d.n = e.n AND e.n = f.n
  AND f.n = g.n AND g.n = h.n AND h.n = i.n AND i.n = j.n AND j.n = m.n;
SELECT columns, calls FROM global_index.advice;

-- A key that has a name with a line break is left out
SELECT count(*) FROM (SELECT k AS U&"a\000Ab" FROM l) s WHERE s = ROW('k1'::text);
SELECT columns, calls FROM global_index.advice;

-- So is one with a row for a constant, whose type may change
CREATE TYPE pair AS (a int, b int);
CREATE FUNCTION f(int, anyelement) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END';
SELECT k FROM l WHERE f(id, '(2000000000,2)'::pair) = 7;
SELECT k FROM l WHERE f(id, '{"(2000000000,2)"}'::pair[]) = 7;
ALTER TYPE pair ALTER ATTRIBUTE a TYPE text;
SELECT columns, calls FROM global_index.advice;
