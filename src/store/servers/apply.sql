-- The body of the function that changes one entry table on an index server.
--
-- SQL cannot see uncommitted rows, but a unique index waits for them.  So the
-- primary key makes us wait for a row's entry, and the index on the key and
-- "rival" for a key.  Whoever adds an entry with a key has inserted or locked
-- that key's rival 0, and so only one transaction at a time can.
--
-- Returns item -1 if a removal found nothing, item 0 with the ID under which
-- entries were written, and the other entries that have an addition's key.
#variable_conflict use_column
DECLARE
    e {table};
    done bigint;
BEGIN
    IF cardinality(removals) > 0 THEN
        DELETE FROM {table} t USING unnest(removals) e WHERE {same_row};
        GET DIAGNOSTICS done = ROW_COUNT;
        IF done < cardinality(removals) THEN
            item := -1;
            RETURN NEXT;
        END IF;
    END IF;

    -- Either our blank entry gets in, or the one that was in its way appears.
    IF item = -1 AND probe THEN
        FOREACH e IN ARRAY removals LOOP
            LOOP
                INSERT INTO {table} VALUES (e.*) ON CONFLICT DO NOTHING;
                DELETE FROM {table} t WHERE {same_row};
                EXIT WHEN FOUND;
            END LOOP;
        END LOOP;
    END IF;

    IF cardinality(additions) = 0 THEN
        RETURN;
    END IF;

    -- Most calls add one entry that nothing is in the way of.
    IF cardinality(additions) = 1 THEN
        e := additions[1];
        INSERT INTO {table} VALUES (e.*) ON CONFLICT DO NOTHING RETURNING 0, xmin INTO item, writer;
        IF FOUND THEN
            RETURN NEXT;
            IF claim THEN
                RETURN QUERY
                SELECT 1, t.ctid, t.xmin, t FROM {table} t WHERE {same_key} AND t.rival > 0 FOR UPDATE;
            END IF;
            RETURN;
        END IF;
    END IF;

    WITH added AS (
        INSERT INTO {table} SELECT * FROM unnest(additions) ON CONFLICT DO NOTHING RETURNING xmin)
    SELECT count(*), min(xmin::text)::xid INTO done, writer FROM added;

    -- Entries that keep their key can keep their place in the B-trees.
    IF done < cardinality(additions) THEN
        WITH changed AS (
            UPDATE {table} t SET {assignments} FROM unnest(additions) e
            WHERE {same_row} AND coalesce({same_key} OR t.rival IS NULL AND e.rival IS NULL, false)
            RETURNING t.xmin)
        SELECT count(*), min(xmin::text)::xid INTO done, writer FROM changed;
    END IF;

    IF done < cardinality(additions) THEN
        FOREACH e IN ARRAY additions LOOP
            LOOP
                DELETE FROM {table} t WHERE {same_row};
                IF e.rival IS NOT NULL THEN
                    e.rival := 0;
                    PERFORM FROM {table} t WHERE {same_key} AND t.rival = 0 FOR UPDATE;
                    IF FOUND THEN
                        SELECT max(t.rival + 1) INTO e.rival FROM {table} t WHERE {same_key};
                    END IF;
                END IF;
                INSERT INTO {table} VALUES (e.*) ON CONFLICT DO NOTHING RETURNING xmin INTO writer;
                EXIT WHEN FOUND;
            END LOOP;
        END LOOP;
    END IF;
    item := 0;
    RETURN NEXT;

    IF claim THEN
        RETURN QUERY
        SELECT e.ordinality::int, t.ctid, t.xmin, t
        FROM unnest(additions) WITH ORDINALITY e, {table} t
        WHERE {same_key} AND NOT ({same_row})
        FOR UPDATE OF t;
    END IF;
END
