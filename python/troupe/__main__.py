from troupe._command import main

main()
