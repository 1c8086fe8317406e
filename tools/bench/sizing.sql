-- Bytes and processor time for each entry of the indexes of three workloads.
-- An index is built on :rows rows on two shards.  Then rows are inserted: a
-- quarter as many in bulk, and a fortieth in a transaction each.

CALL need_shards(2);
CALL need_index_servers();

CREATE TABLE workload (name text, columns text, expressions text);
INSERT INTO workload VALUES
	('reservation', 'issuer_id int, desk_id int, notional numeric, status text',
	 $$hashint8(id) & 4095, id % 40, 1000 * (1 + id % 5000), 'open'$$),
	('listing', 'vin text, make text, model text, price int, status text',
	 $$left(md5(id::text), 17), ('{Audi,BMW,Fiat,Ford,Kia,Mazda,Peugeot,Volvo}'::text[])[1 + (hashint8(id) & 7)],
	   'Model ' || (hashint8(id) >> 3 & 31), 2000 + (hashint8(id + 1) & 65535), 'active'$$),
	('account', 'email text, phone text, tenant_id int, created_at timestamptz',
	 $$left(md5(id::text), 12) || '@example.com', CASE WHEN id % 2 = 0 THEN '+44' || hashint8(id)::oid END,
	   hashint8(id) & 1023, timestamptz '2024-01-01' + id * interval '1s'$$);

CREATE TABLE candidate (position serial, workload text, definition text);
INSERT INTO candidate (workload, definition) VALUES
	('reservation', NULL),
	('reservation', $$INDEX g ON t USING global (issuer_id, status) INCLUDE (desk_id, notional) WHERE status = 'open'$$),
	('reservation', $$INDEX g ON t USING global (issuer_id, status) INCLUDE (desk_id, notional)
					  WITH (servers = 'ix0, ix1', hash_columns = 'issuer_id') WHERE status = 'open'$$),
	('listing', NULL),
	('listing', $$UNIQUE INDEX g ON t USING global (vin) WHERE status = 'active'$$),
	('listing', $$UNIQUE INDEX g ON t USING global (vin) WITH (servers = 'ix0, ix1') WHERE status = 'active'$$),
	('listing', $$INDEX g ON t USING global (make, model, price) WITH (mode = async)$$),
	('account', NULL),
	('account', $$UNIQUE INDEX g ON t USING global (lower(email))$$),
	('account', $$INDEX g ON t USING global (phone) WHERE phone IS NOT NULL$$),
	('account', $$INDEX g ON t USING global (tenant_id, created_at) WITH (mode = async)$$),
	('account', $$INDEX g ON t USING global (created_at) WITH (mode = async)$$);

CREATE TABLE result (position int, built_bytes numeric, grown_bytes numeric, wal_bytes numeric,
					 build_us numeric, bulk_us numeric, single_us numeric[]);

-- How long each process has run, by Linux's account; so other load matters little
CREATE VIEW usage AS
SELECT place, split_part(line, ' ', 1) AS pid, split_part(line, ' ', 2)::numeric / 1000 AS us
FROM (SELECT $$SELECT pid || ' ' || pg_read_file('/proc/' || pid || '/schedstat', 0, 100, true)
			   FROM pg_stat_activity WHERE application_name <> 'regress'$$) AS q(query),
	 (VALUES (1, 'coordinator'), (2, 'shard1'), (2, 'shard2'), (3, 'ix0')) AS s(place, name),
	 ask_shard(name, query) line;
SELECT add_server('coordinator', current_setting('unix_socket_directories'), current_setting('port'), 'postgres') \gset

-- Microseconds since an earlier look: on the coordinator, the shards and the index servers
CREATE FUNCTION used_since(before usage[], n numeric) RETURNS numeric[]
RETURN (SELECT array_agg(us ORDER BY place)
		FROM (SELECT now.place, round(sum(now.us - coalesce(b.us, 0)) / n, 1) AS us
			  FROM usage now LEFT JOIN unnest(before) b USING (pid) GROUP BY 1) AS places);

CREATE PROCEDURE make_table(w workload, rows bigint) LANGUAGE plpgsql AS $$
DECLARE
	columns text := 'part int NOT NULL, id bigint NOT NULL, ' || w.columns;
BEGIN
	SET LOCAL client_min_messages = warning;
	DROP TABLE IF EXISTS t;
	COMMIT;
	CALL wait_until('NOT EXISTS (TABLE global_index.leftover)');
	EXECUTE format('CREATE TABLE t (%s) PARTITION BY LIST (part)', columns);
	FOR n IN 1..2 LOOP
		PERFORM on_shard('shard' || n, format(
			'DROP TABLE IF EXISTS t; CREATE TABLE t (%s, PRIMARY KEY (part, id));
			 INSERT INTO t SELECT %s, id, %s FROM generate_series(%2$s::bigint, %4$s, 2) id',
			columns, n, w.expressions, rows));
		EXECUTE format($f$CREATE FOREIGN TABLE t%s PARTITION OF t FOR VALUES IN (%1$s)
						  SERVER shard%1$s OPTIONS (table_name 't')$f$, n);
	END LOOP;
	COMMIT;
END $$;

CREATE PROCEDURE insert_rows(w workload, low bigint, n bigint, batch int) LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('PREPARE add(bigint) AS INSERT INTO t SELECT 1 + id / 2 %% 2, id, %s
					FROM generate_series($1, $1 + %s - 1) id', w.expressions, batch);
	FOR id IN low .. low + n - 1 BY batch LOOP
		EXECUTE format('EXECUTE add(%s)', id);
		COMMIT;
	END LOOP;
	DEALLOCATE add;
	CALL wait_applied();
END $$;

CREATE FUNCTION index_bytes() RETURNS bigint RETURN (SELECT size_bytes FROM global_index.indexes);

-- The WAL of the coordinator and of the server behind both index servers
CREATE FUNCTION wal_position() RETURNS numeric
RETURN pg_current_wal_insert_lsn() - '0/0' +
	   (SELECT ask_shard('ix0', $$SELECT pg_current_wal_insert_lsn() - '0/0'$$))::numeric;

CREATE PROCEDURE measure(c candidate, rows bigint) LANGUAGE plpgsql AS $$
DECLARE
	w workload := workload FROM workload WHERE name = c.workload;
	share numeric := CASE WHEN c.definition ~ 'phone' THEN 0.5 ELSE 1 END;
	bulk bigint := rows / 4000 * 1000;
	single bigint := rows / 40;
	r result;
	before usage[];
BEGIN
	r.position := c.position;
	CALL make_table(w, rows);
	IF c.definition IS NOT NULL THEN
		before := ARRAY(SELECT usage FROM usage);
		EXECUTE 'CREATE ' || c.definition;
		COMMIT;
		r.build_us := (SELECT sum(us) FROM unnest(used_since(before, rows)) us);
		CALL wait_applied();
		r.built_bytes := index_bytes() / (rows * share);
	END IF;

	before := ARRAY(SELECT usage FROM usage);
	r.wal_bytes := wal_position();
	CALL insert_rows(w, rows + 1, bulk, 1000);
	r.wal_bytes := (wal_position() - r.wal_bytes) / (bulk * share);
	r.bulk_us := (SELECT sum(us) FROM unnest(used_since(before, bulk)) us);

	before := ARRAY(SELECT usage FROM usage);
	CALL insert_rows(w, rows + bulk + 1, single, 1);
	r.single_us := used_since(before, single);
	r.grown_bytes := index_bytes() / ((rows + bulk + single) * share);
	INSERT INTO result VALUES (r.*);
END $$;

SELECT format('CALL measure(%L, %s)', candidate, :rows) FROM candidate ORDER BY position \gexec

SELECT workload, regexp_replace(replace(definition, 'INDEX g ON t USING global ', ''), '\s+', ' ', 'g') AS index,
	   round(built_bytes) AS built_bytes, round(grown_bytes) AS grown_bytes, round(wal_bytes) AS wal_bytes,
	   build_us, bulk_us, round(single_us[1]) AS coordinator_us, round(single_us[2]) AS shard_us,
	   round(single_us[3]) AS index_server_us
FROM candidate JOIN result USING (position)
ORDER BY position;
