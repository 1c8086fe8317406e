-- An index on index servers: a hot key found and split, a bucket moved to
-- another shard, and the watermark read.

\echo '== Reservations: 60,000, in 4 allocation buckets on 4 shards\n'
\set columns 'bucket int NOT NULL, id bigint NOT NULL, issuer_id int, desk_id int, notional numeric, status text'
\set remote_table 'CREATE TABLE reservation (' :columns ', PRIMARY KEY (bucket, id))'
\o /dev/null
CALL need_index_servers();
CREATE TABLE reservation (:columns) PARTITION BY LIST (bucket);
SELECT on_shard('shard' || n, :'remote_table') FROM generate_series(1, 5) n;
SELECT format($$CREATE FOREIGN TABLE bucket%s PARTITION OF reservation FOR VALUES IN (%1$s)
				SERVER shard%1$s OPTIONS (table_name 'reservation')$$, n)
FROM generate_series(1, 4) n \gexec
INSERT INTO reservation
SELECT 1 + id % 4, id, CASE WHEN id % 7 < 2 THEN 7 ELSE 100 + id % 499 END, id % 12,
	   1000 * (1 + id % 50), CASE WHEN id % 5 < 3 THEN 'open' ELSE 'closed' END
FROM generate_series(1, 60000) id;
ANALYZE reservation;
\o

\set exposure 'SELECT count(*), sum(notional) FROM reservation WHERE issuer_id = 7 AND status = ''open'''

\echo 'The open reservations of one issuer, first by asking every shard.\n'
\set statement :exposure
\ir measure.sql

\echo 'This index keeps its entries on two other servers, hashed by issuer.\n'
\set statement 'CREATE INDEX reservation_open ON reservation USING global (issuer_id, status)\n   INCLUDE (desk_id, notional)\n   WITH (mode = ''async'', servers = ''ix0, ix1'', hash_columns = ''issuer_id'')\n   WHERE status = ''open'''
\ir show.sql
CALL wait_applied();

-- Only shards are to be counted, and these two are none.
DELETE FROM shards WHERE name IN ('ix0', 'ix1');
\set statement :exposure
\ir measure.sql

\echo 'One issuer is hot, so its entries are spread over both servers, online.\n'
\set statement 'SELECT * FROM global_index.hot_keys(''reservation_open'', 3)'
\ir show.sql
\set statement 'SELECT global_index.split_key(''reservation_open'', ''[7]'', 2)'
\ir show.sql
\set statement 'SELECT * FROM global_index.hot_keys(''reservation_open'', 1)'
\ir show.sql

\echo 'Bucket 4 moves to a fifth shard.\n'
CREATE FOREIGN TABLE bucket4_new (:columns) SERVER shard5 OPTIONS (table_name 'reservation');
\set statement 'BEGIN;\n   ALTER TABLE reservation DETACH PARTITION bucket4;\n   INSERT INTO bucket4_new TABLE bucket4;\n   ALTER TABLE reservation ATTACH PARTITION bucket4_new FOR VALUES IN (4);\n   COMMIT'
\ir show.sql
CALL wait_applied();
\echo
\set statement :exposure
\ir measure.sql

\echo 'How current is that answer, and is the index right?\n'
\set statement 'SELECT partition_name, server_name, state, watermark, lag FROM global_index.watermarks\n   WHERE index_name = ''reservation_open'' ORDER BY 1'
\ir show.sql
\set statement 'SELECT count(*) AS faults FROM global_index.verify(''reservation_open'')'
\ir show.sql
