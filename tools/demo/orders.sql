-- A primary key, a business key, a foreign key and an upsert on a table that is
-- partitioned by month.

\echo '\n== Orders: 60,000, partitioned by month, with keys that lack the month\n'
\set statement 'CREATE TABLE orders (id bigint PRIMARY KEY, ref text UNIQUE, day date NOT NULL, total int)\n   PARTITION BY RANGE (day)'
\ir show.sql
SELECT format('CREATE TABLE %I PARTITION OF orders FOR VALUES FROM (%L) TO (%L)',
			  to_char(month, '"orders_"YYYY_MM'), month::date, (month + '1 month')::date)
FROM generate_series(timestamp '2030-01-01', '2030-12-01', '1 month') month \gexec
INSERT INTO orders SELECT i, 'A-' || i, date '2030-01-01' + i % 365, 10 FROM generate_series(1, 60000) i;
ANALYZE orders;
\set statement 'CREATE TABLE items (order_id bigint REFERENCES orders ON DELETE CASCADE, name text)'
\ir show.sql
\set statement 'INSERT INTO items VALUES (42, ''lamp''), (43, ''desk'')'
\ir show.sql

\echo '\nA lookup by either key reads one of the 12 partitions.\n'
\set statement 'EXPLAIN (ANALYZE, BUFFERS OFF, COSTS OFF, TIMING OFF, SUMMARY OFF)\n   SELECT * FROM orders WHERE ref = ''A-42'''
\ir show.sql

\echo 'A reference of February cannot be used again in July, and an item needs its order.\n'
\set statement 'INSERT INTO orders VALUES (60001, ''A-42'', ''2030-07-01'', 5)'
\set expected 23505
\ir refused.sql
\set statement 'INSERT INTO items VALUES (60001, ''chair'')'
\set expected 23503
\ir refused.sql

\echo '\nAn upsert finds the row in February, and deleting it takes its item along.\n'
\set statement 'INSERT INTO orders VALUES (60001, ''A-42'', ''2030-07-01'', 5)\n   ON CONFLICT (ref) DO UPDATE SET total = orders.total + excluded.total RETURNING *'
\ir show.sql
\set statement 'DELETE FROM orders WHERE ref = ''A-42'''
\ir show.sql
\set statement 'TABLE items'
\ir show.sql
