-- One row for each type whose id is in $1, and for each that those are made of. `CatalogType` says what
-- the columns mean.
WITH RECURSIVE used(oid, whole) AS (
    SELECT unnest($1::oid[]), 0::oid
    UNION
    SELECT member.oid, t.oid
    FROM used
    JOIN pg_type t USING (oid)
    CROSS JOIN LATERAL (
        VALUES (typbasetype), (typelem)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
    ) member(oid)
    WHERE member.oid <> 0)
SELECT
    t.oid::int8,
    nullif(typbasetype, 0)::int8 AS base,
    typtypmod AS base_modifier,
    CASE WHEN typinput = 'array_in'::regproc THEN typelem::int8 END AS element,
    ascii(typdelim::text) AS delimiter,
    ARRAY(SELECT oid::int8 FROM used WHERE whole = t.oid) AS members,
    ARRAY(
        SELECT hashtextextended(enumlabel::text, oid::int8) FROM pg_enum WHERE enumtypid = t.oid
        UNION ALL
        SELECT hashtextextended(string_agg(attnum::text, ' ' ORDER BY attnum), attrelid::int8)
        FROM pg_attribute
        WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped
        GROUP BY attrelid
    ) AS marks
FROM pg_type t
WHERE t.oid IN (SELECT oid FROM used)
