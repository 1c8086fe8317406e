-- The car marketplace of the demo and of the benchmark: listings, sharded by
-- dealer.  Every column is a function of the listing's id, so that a client can
-- work out the keys of a row without asking for it.

SET search_path = regress;

CREATE FUNCTION listing_columns() RETURNS text LANGUAGE sql
RETURN $$dealer_id int NOT NULL, id bigint NOT NULL, vin text, make text, model text,
	price int, fuel text, status text, description text$$;

-- A query for the listings with ids from low up to but not including high, of
-- the dealers in a like range.  It runs on any server.
CREATE FUNCTION listings(low bigint, high bigint, low_dealer int DEFAULT 0, high_dealer int DEFAULT 1024)
RETURNS text LANGUAGE sql
RETURN format($$
	SELECT dealer_id, id,
		   (10000000000000000 + id * 2654435761 %% 9999999967)::text,
		   ('{Audi,BMW,Fiat,Ford,Kia,Mazda,Peugeot,Volvo}'::text[])[1 + (hashint8(id) & 7)],
		   (100 + (hashint8(id) >> 3 & 65535) %% 25)::text,
		   2000 + (hashint8(id + 1) & 65535),
		   ('{diesel,electric,petrol}'::text[])[1 + id %% 3],
		   'active',
		   'One owner, full service history, new tyres, stock number ' || id
	FROM generate_series(%1$s::bigint / 1024, %2$s::bigint / 1024) block,
		 generate_series(%3$s, %4$s - 1) dealer_id,
		 LATERAL (SELECT block * 1024 + dealer_id) AS listing(id)
	WHERE id >= %1$s AND id < %2$s$$, low, high, low_dealer, high_dealer);

-- Makes and fills a table on a shard.
CREATE PROCEDURE load_shard(shard text, name text, query text) LANGUAGE plpgsql AS $$
BEGIN
	PERFORM regress.on_shard(shard, format(
		'CREATE TABLE %1$I (%s); INSERT INTO %1$I %3$s; ALTER TABLE %1$I ADD PRIMARY KEY (dealer_id, id)',
		name, regress.listing_columns(), query));
	PERFORM regress.on_shard(shard, format('VACUUM ANALYZE %I', name));
END $$;

-- Makes a partitioned table over the shards' tables of another name.
CREATE PROCEDURE link_listings(name text, remote_name text, shards int, prefix text DEFAULT 'shard')
LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('CREATE TABLE %I (%s) PARTITION BY RANGE (dealer_id)', name, regress.listing_columns());
	FOR n IN 1..shards LOOP
		EXECUTE format('CREATE FOREIGN TABLE %I PARTITION OF %I FOR VALUES FROM (%s) TO (%s)
						SERVER %I OPTIONS (table_name %L)',
					   name || '_' || n, name, (n - 1) * 1024 / shards, n * 1024 / shards,
					   prefix || n, remote_name);
	END LOOP;
END $$;

-- Makes a table of that many listings, with one partition on each shard.
CREATE PROCEDURE make_listings(name text, rows bigint, shards int, prefix text DEFAULT 'shard')
LANGUAGE plpgsql AS $$
BEGIN
	CALL regress.need_shards(shards, prefix);
	FOR n IN 1..shards LOOP
		CALL regress.load_shard(prefix || n, name,
			regress.listings(0, rows, (n - 1) * 1024 / shards, n * 1024 / shards));
	END LOOP;
	CALL regress.link_listings(name, name, shards, prefix);
END $$;

-- Makes a table of that many listings, whose partitions take turns on four shards.
CREATE PROCEDURE spread_listings(name text, rows bigint, partitions int) LANGUAGE plpgsql AS $$
DECLARE
	width CONSTANT int := 1024 / partitions;
	scripts text[];
BEGIN
	CALL regress.need_shards(4);
	EXECUTE format('CREATE TABLE %I (%s) PARTITION BY RANGE (dealer_id)', name, regress.listing_columns());
	FOR n IN 0..partitions - 1 LOOP
		EXECUTE format('CREATE FOREIGN TABLE %I PARTITION OF %I FOR VALUES FROM (%s) TO (%s) SERVER %I',
					   name || '_' || n, name, n * width, (n + 1) * width, 'shard' || 1 + n % 4);
		scripts[1 + n % 4] := concat(scripts[1 + n % 4], format(
			'CREATE TABLE %1$I (%s); INSERT INTO %1$I %3$s; ALTER TABLE %1$I ADD PRIMARY KEY (dealer_id, id);',
			name || '_' || n, regress.listing_columns(), regress.listings(0, rows, n * width, (n + 1) * width)));
	END LOOP;
	PERFORM regress.on_shard('shard' || n, scripts[n]), regress.on_shard('shard' || n, 'VACUUM ANALYZE')
	FROM generate_series(1, 4) n;
END $$;

-- Runs a statement on each shard that holds a partition of a table.
CREATE PROCEDURE on_shards_of(root regclass, statement text) LANGUAGE sql AS $$
	SELECT regress.on_shard(srvname, statement)
	FROM pg_foreign_server
	WHERE oid IN (SELECT ftserver FROM pg_foreign_table JOIN pg_partition_tree(root) ON relid = ftrelid)
$$;

RESET search_path;
