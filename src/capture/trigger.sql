-- The trigger functions of one capture.  A template for format(); install.sql
-- lists the arguments.

-- A transaction's records that were not yet taken form a chain, whose head is
-- a setting.  So it follows savepoints, and walking it reads no other
-- transaction's rows, which SERIALIZABLE would count as a conflict.
CREATE OR REPLACE FUNCTION global_index_shard.capture_%1$s() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp %7$s AS $body$
DECLARE
	numbers text; -- NULL if the images have all the columns
	old_image text COLLATE "C";
	new_image text COLLATE "C";
	head text;
BEGIN
	-- Each expression that is reached costs a set-up in each transaction.
	BEGIN
		IF TG_OP = 'INSERT' THEN
			new_image := ROW(%6$s)::text;
		ELSIF TG_OP = 'UPDATE' THEN
			old_image := ROW(%5$s)::text;
			new_image := ROW(%6$s)::text;
			IF old_image = new_image THEN
				RETURN NULL;
			END IF;
		ELSIF TG_OP = 'DELETE' THEN
			old_image := ROW(%5$s)::text;
		END IF;
	EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
		-- The table was altered.  It must stay writable, so log what is left.
		DECLARE
			query text;
		BEGIN
			SELECT coalesce(array_agg(number ORDER BY number), '{}'),
				   'SELECT ROW(' || coalesce(string_agg('($1).' || quote_ident(name), ', ' ORDER BY number), '') || ')::text'
			INTO numbers, query
			FROM jsonb_to_recordset(%2$L::jsonb->'columns') AS c(number integer, name text)
			JOIN pg_attribute ON attrelid = TG_RELID AND attname = name;
			IF TG_OP <> 'INSERT' THEN
				EXECUTE query INTO old_image USING OLD;
			END IF;
			IF TG_OP <> 'DELETE' THEN
				EXECUTE query INTO new_image USING NEW;
			END IF;
		END;
	END;

	INSERT INTO global_index_shard.log_%1$s (previous, kind, layout, old_row, new_row)
	VALUES (nullif(current_setting('global_index_shard.head_%1$s', true), '')::tid,
			CASE WHEN TG_LEVEL = 'ROW' THEN 'r'::"char" ELSE 't' END,
			coalesce(numbers, %4$L), old_image, new_image)
	RETURNING set_config('global_index_shard.head_%1$s', ctid::text, true) INTO head;
	RETURN NULL;
END $body$;

-- For direct_writes = refuse.  It fires at commit, by when the coordinator has
-- taken all that it wrote.
CREATE OR REPLACE FUNCTION global_index_shard.refuse_%1$s() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
	IF current_setting('global_index_shard.head_%1$s', true) <> '' THEN
		RAISE object_not_in_prerequisite_state USING
			MESSAGE = 'indexed data of table ' || (%2$L::jsonb->>'table') || ' can be changed only through its coordinator',
			DETAIL = 'A global index on the table has direct_writes = refuse.',
			HINT = 'Make the change on the coordinator, or set direct_writes = accept there.';
	END IF;
	RETURN NULL;
END $body$;

REVOKE ALL ON FUNCTION global_index_shard.capture_%1$s, global_index_shard.refuse_%1$s FROM PUBLIC;
