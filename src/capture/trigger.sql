-- The trigger functions of one capture.  A template for format(); install.sql
-- lists the arguments.  In a copy of the shard's schema they do nothing.

-- A transaction's records that were not yet taken form a chain, whose head is
-- a setting.  So it follows savepoints, and walking it reads no other
-- transaction's rows, which SERIALIZABLE would count as a conflict.  Another
-- setting lists the captures that have such a chain, since a write to one
-- table can change others.
CREATE OR REPLACE FUNCTION %1$s.capture() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp %7$s
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $body$
DECLARE
	numbers text; -- NULL if the images have all the columns
	old_image text COLLATE "C";
	new_image text COLLATE "C";
	bundles refcursor; -- of the images of an INSERT that has several rows
	is_guarded boolean := %2$L::jsonb->>'guarded' <> '{}';
	head tid := nullif(current_setting('%1$s.head', true), '');
	ignored text;
BEGIN
	IF NOT (%9$s) THEN
		RETURN NULL;
	END IF;

	-- Each expression that is reached costs a set-up in each transaction.
	BEGIN
		-- Only the trigger that has a transition table has an argument.
		IF TG_NARGS > 0 THEN
			IF %18$s THEN
				RETURN NULL;
			END IF;
			SELECT ROW(%16$s)::text INTO STRICT new_image FROM inserted i;
		ELSIF TG_OP = 'UPDATE' THEN
			old_image := ROW(%5$s)::text;
			new_image := ROW(%6$s)::text;
			IF old_image = new_image THEN
				-- That proves nothing for the other partitions, if the table has any.
				ignored := set_config('%1$s.fired', CASE WHEN %12$L THEN '' ELSE 'on' END, true);
				RETURN NULL;
			END IF;
			is_guarded := %10$s;
		ELSIF TG_OP = 'DELETE' THEN
			old_image := ROW(%5$s)::text;
		ELSIF TG_OP = 'INSERT' THEN
			new_image := ROW(%6$s)::text;
		END IF;
	EXCEPTION WHEN no_data_found THEN
		RETURN NULL;
	WHEN too_many_rows THEN
		-- Each row uses up a version, so that versions count changes.
		OPEN bundles NO SCROLL FOR
		SELECT count(nextval('%1$s.log_version_seq')) AS nrows, array_agg(image) AS images
		FROM (SELECT image, sum(200 + octet_length(image)) OVER (ROWS UNBOUNDED PRECEDING)
			  FROM (SELECT ROW(%16$s)::text FROM inserted i OFFSET 0) AS images(image)) AS images(image, bytes)
		GROUP BY bytes / (256 * 1024);
	WHEN syntax_error_or_access_rule_violation THEN
		-- The table was altered.  It must stay writable, so log what is left.
		DECLARE
			image text;
		BEGIN
			SELECT coalesce(array_agg(number ORDER BY number), '{}'),
				   'ROW(' || coalesce(string_agg('i.' || quote_ident(name), ', ' ORDER BY number), '') || ')::text'
			INTO numbers, image
			FROM jsonb_to_recordset(%2$L::jsonb->'columns') AS c(number integer, name text)
			JOIN pg_attribute ON attrelid = TG_RELID AND attname = name;
			IF TG_NARGS > 0 THEN
				OPEN bundles NO SCROLL FOR EXECUTE 'SELECT 1::bigint AS nrows, ARRAY[' || image || '] AS images FROM inserted i';
			END IF;
			IF TG_NARGS = 0 AND TG_OP <> 'INSERT' THEN
				EXECUTE 'SELECT ' || image || ' FROM (SELECT ($1).*) i' INTO old_image USING OLD;
			END IF;
			IF TG_NARGS = 0 AND TG_OP <> 'DELETE' THEN
				EXECUTE 'SELECT ' || image || ' FROM (SELECT ($1).*) i' INTO new_image USING NEW;
			END IF;
		END;
	END;

	IF bundles IS NOT NULL THEN
		DECLARE
			bundle record;
		BEGIN
			LOOP
				FETCH bundles INTO bundle;
				EXIT WHEN NOT FOUND;
				IF head IS NULL THEN
					ignored := set_config('global_index_shard.untaken',
						concat(current_setting('global_index_shard.untaken', true), %2$L::jsonb->>'label'), true);
				END IF;
				INSERT INTO %1$s.log (previous, kind, layout, nrows, new_rows, origin, guarded, checked)
				VALUES (head, 'r', coalesce(numbers, %4$L), bundle.nrows, bundle.images, pg_current_xact_id(), is_guarded, is_guarded)
				RETURNING set_config('%1$s.head', ctid::text, true) INTO head;
			END LOOP;
			CLOSE bundles;
			RETURN NULL;
		END;
	END IF;

	IF head IS NULL THEN
		INSERT INTO %1$s.log (kind, layout, old_row, new_row, origin, guarded, checked)
		VALUES (CASE TG_OP WHEN 'TRUNCATE' THEN 't'::"char" ELSE 'r' END,
				coalesce(numbers, %4$L), old_image, new_image, pg_current_xact_id(), is_guarded, is_guarded)
		RETURNING set_config('%1$s.head', ctid::text, true) || set_config('global_index_shard.untaken',
			concat(current_setting('global_index_shard.untaken', true), %2$L::jsonb->>'label'), true)
		INTO ignored;
		RETURN NULL;
	END IF;

	-- Anybody can set or reset the head.  So only the record that it names can
	-- spare this one its check at commit, by being due for a check itself.
	INSERT INTO %1$s.log (previous, kind, layout, old_row, new_row, origin, guarded, checked)
	VALUES (head, CASE TG_OP WHEN 'TRUNCATE' THEN 't'::"char" ELSE 'r' END,
			coalesce(numbers, %4$L), old_image, new_image, pg_current_xact_id(), is_guarded,
			is_guarded AND NOT EXISTS (
				SELECT FROM %1$s.log l
				WHERE l.ctid = head AND l.origin = pg_current_xact_id() AND l.guarded AND l.run IS NULL))
	RETURNING set_config('%1$s.head', ctid::text, true) INTO ignored;
	RETURN NULL;
END $body$;

-- For direct_writes = refuse.  It fires at commit, by when the coordinator has
-- taken all that it wrote.  Taking updates a record, which gives it another place.
-- currtid2() finds that without the cost of a query.
CREATE OR REPLACE FUNCTION %1$s.refuse() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off AS $body$
DECLARE
	place CONSTANT tid := CASE NEW.kind WHEN 'c' THEN NEW.previous ELSE NEW.ctid END;
	reminder tid;
BEGIN
	IF %9$s AND currtid2('%1$s.log', place) = place THEN
		-- Some trigger has made all constraints immediate, before the take.  A
		-- record that is gone at once still brings us back here at the commit.
		IF pg_trigger_depth() > 1 THEN
			SET CONSTRAINTS %1$s.refuse DEFERRED;
			INSERT INTO %1$s.log (previous, kind, checked) VALUES (place, 'c', true) RETURNING ctid INTO reminder;
			DELETE FROM %1$s.log l WHERE l.ctid = reminder;
			RETURN NULL;
		END IF;
		RAISE object_not_in_prerequisite_state USING
			MESSAGE = 'indexed data of table ' || (%2$L::jsonb->>'table') || ' can be changed only through its coordinator',
			DETAIL = 'A global index on the table has direct_writes = refuse.',
			HINT = 'Make the change on the coordinator, or set direct_writes = accept there. '
				   'If the coordinator is gone for good, run DROP SCHEMA %1$s CASCADE here.';
	END IF;
	RETURN NULL;
END $body$;
