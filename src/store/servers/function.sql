-- The function that changes one index partition: see apply.sql
CREATE FUNCTION {function}(removals {table}[], additions {table}[], probe boolean, claim boolean)
    RETURNS TABLE (item integer, place tid, writer xid, entry {table})
    LANGUAGE plpgsql AS {body};
